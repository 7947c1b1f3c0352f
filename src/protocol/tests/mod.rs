//! Tests of request bodies and replies, across the dialects.

mod bodies;
mod dialects;
mod replies;
