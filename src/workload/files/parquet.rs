//! Rows of a Parquet file. Columns of images, audio and other bytes are not read, and are null.

use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Arc;

use parquet::basic::{ConvertedType, Type as Physical};
use parquet::errors::ParquetError;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::schema::types::Type;
use serde_json::Value;

use super::{Place, Row, Visit, unreadable};
use crate::workload::DatasetError;

pub fn scan(path: &Arc<Path>, visit: Visit<'_>) -> Result<(), DatasetError> {
    let file = File::open(path).map_err(|cause| unreadable(path, cause))?;
    let reader = guarded(path, || SerializedFileReader::new(file))?;
    let schema = reader.metadata().file_metadata().schema();
    let (read, unread) = schema.get_fields().iter().cloned().partition(|column| is_plain(column));
    let mut rows = guarded(path, || {
        let projection = Type::group_type_builder(schema.name()).with_fields(read).build()?;
        reader.get_row_iter(Some(projection))
    })?;
    let mut number = 0;
    while let Some(row) = guarded(path, || rows.next().transpose())? {
        number += 1;
        visit(&|| {
            let read = row.get_column_iter().map(|(name, v)| (name.clone(), v.to_json_value()));
            let unread = unread.iter().map(|column| (column.name().to_owned(), Value::Null));
            let place = Place { path: path.clone(), unit: "row", number };
            Ok(Row { place, columns: read.chain(unread).collect(), is_from_table: false })
        })?;
    }
    Ok(())
}

fn is_plain(column: &Type) -> bool {
    if column.is_group() {
        return column.get_fields().iter().all(|field| is_plain(field));
    }
    match column.get_physical_type() {
        Physical::BYTE_ARRAY => matches!(
            column.get_basic_info().converted_type(),
            ConvertedType::UTF8 | ConvertedType::ENUM | ConvertedType::JSON
        ),
        Physical::FIXED_LEN_BYTE_ARRAY => false,
        _ => true,
    }
}

/// The crate panics on some damaged files.
fn guarded<T>(
    path: &Path,
    read: impl FnOnce() -> Result<T, ParquetError>,
) -> Result<T, DatasetError> {
    let cause = match catch_unwind(AssertUnwindSafe(read)) {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(error)) => error.to_string(),
        Err(_) => "its content is damaged".to_owned(),
    };
    let format = "a whole Parquet file, compressed with Snappy, gzip or Zstandard if at all";
    Err(DatasetError::Invalid { path: path.display().to_string(), format, cause })
}
