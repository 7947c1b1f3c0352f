//! Reads the rows of a Parquet file. Columns of images, audio and other binary data are skipped,
//! and appear as null.

use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Arc;

use parquet::basic::{ConvertedType, Type as Physical};
use parquet::errors::ParquetError;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::schema::types::Type;
use serde_json::Value;

use super::row::Row;
use super::{Visit, check_row_size, unreadable};
use crate::workload::{DatasetError, RowLocation};

/// The batch is small, because each row that is read ahead keeps its whole page in memory.
const ROWS_AT_ONCE: usize = 16;

pub fn scan(path: &Arc<Path>, visit: Visit<'_>) -> Result<(), DatasetError> {
    let file = File::open(path).map_err(|cause| unreadable(path, cause))?;
    let reader = catch_damage(path, || SerializedFileReader::new(file))?;
    let schema = reader.metadata().file_metadata().schema();
    let (read, unread): (Vec<_>, Vec<_>) =
        schema.get_fields().iter().cloned().partition(|column| is_readable(column));
    let place = |number| RowLocation { path: path.clone(), unit: "row", number };
    // The crate decompresses a row before its size is known. So the mean row size of each row group
    // is checked first.
    let mut first = 1_u64;
    for group in reader.metadata().row_groups() {
        let is_read = |name: &String| read.iter().any(|column| column.name() == name);
        let columns =
            group.columns().iter().filter(|c| c.column_path().parts().first().is_some_and(is_read));
        let bytes: f64 = columns.map(|column| column.uncompressed_size() as f64).sum();
        check_row_size(&place(first), (bytes / group.num_rows().max(1) as f64) as usize, 0)?;
        first = first.saturating_add_signed(group.num_rows());
    }
    let mut rows = catch_damage(path, || {
        let projection = Type::group_type_builder(schema.name()).with_fields(read).build()?;
        Ok(reader.get_row_iter(Some(projection))?.with_batch_size(ROWS_AT_ONCE))
    })?;
    let mut number = 0;
    while let Some(row) = catch_damage(path, || rows.next().transpose())? {
        number += 1;
        visit(&|| {
            let read = row.get_column_iter().map(|(name, v)| (name.clone(), v.to_json_value()));
            let unread = unread.iter().map(|column| (column.name().to_owned(), Value::Null));
            let row = Row::new(place(number), read.chain(unread).collect());
            check_row_size(&row.place, row.bytes(), 0).map(|()| row)
        })?;
    }
    Ok(())
}

/// Whether a column holds no binary data at any depth.
fn is_readable(column: &Type) -> bool {
    if column.is_group() {
        return column.get_fields().iter().all(|field| is_readable(field));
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

/// Runs a call into the `parquet` crate, which panics on some damaged files, and turns any failure
/// into an error.
fn catch_damage<T>(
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
