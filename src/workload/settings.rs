//! The settings that say what is sent and when.
