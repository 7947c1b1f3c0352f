//! The settings that say how the server is reached.
