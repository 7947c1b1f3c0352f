import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: ["target/", "src/render/html/vendor/"] },
  js.configs.recommended,
  // A page holds its scripts one after another, so they share their top-level names.
  { files: ["src/**/*.js"], languageOptions: { sourceType: "script", globals: globals.browser } },
  { files: ["examples/**/*.mjs"], languageOptions: { globals: globals.node } },
  // Parts of the tests run inside the page.
  { files: ["tests/**/*.js"], languageOptions: { globals: { ...globals.node, ...globals.browser } } },
];
