//! Servers that refuse fields which they do not know.
