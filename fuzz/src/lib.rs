//! The properties that the fuzz targets check, shared with the tests.

#[path = "../../tests/it/properties/mod.rs"]
pub mod properties;
