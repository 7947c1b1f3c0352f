//! The server's own metrics page.
