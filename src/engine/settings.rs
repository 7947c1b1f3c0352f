//! The settings that say the event loops and their sockets.
