//! What counts as a token, in whole runs.
