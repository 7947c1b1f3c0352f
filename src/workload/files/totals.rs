//! Tells a spreadsheet's closing rows, such as `Total,30`, from rows of data.
//!
//! A label alone proves nothing, since a prompt may read "Total" too. A row is left out only if its
//! numbers are the sums or the means of the rows above it.

use csv::ByteRecord;

use super::number;

const SUM_WORDS: &str = "total totals subtotal sum sums summe gesamt gesamtsumme gesamtergebnis \
    ergebnis somme suma summa soma totale totaal totalt razem celkem yhteensä toplam összesen итого \
    всего 合计 总计 總計 合計 総計 합계 σ";
const SUBTOTAL_WORDS: &str = "subtotal sub sous zwischensumme 小计 小計";
const MEAN_WORDS: &str =
    "average averages avg mean mittelwert durchschnitt moyenne promedio среднее 平均 平均值";
const OTHER_WORDS: &str = "median min minimum max maximum count anzahl std stdev stddev variance";
/// A label may have these words too, as in "Grand total" or "Sum of tokens".
const FILLER_WORDS: &str = "grand sub sous running overall general général of all per row rows prompt prompts \
    request requests token tokens length lengths input output";
/// A cell of more bytes than this is neither a label nor a number.
const LONGEST_CELL: usize = 48;
/// A longer phrase is a prompt, whatever its words.
const MAX_PHRASE_WORDS: usize = 4;

/// What a row is, judging by its label and by the rows above it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RowKind {
    Data,
    /// The row is labelled as a subtotal, and holds the sums since the last subtotal.
    Subtotal,
    /// The row holds the sums of all the rows above.
    Sums,
    /// The row holds the means of all the rows above.
    Means,
    /// The row looks like a summary, but its numbers do not prove that it is one.
    Unclear,
}

/// What a row's text cell says about the row.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Label {
    Sum,
    Subtotal,
    Mean,
    /// A statistic that is not checked, such as "Median".
    Other,
    /// A few words that may be a label or a prompt, such as "Total for March" or "Overall".
    Phrase,
}

/// Running statistics of each column, over the rows of data so far.
pub struct Totals {
    columns: Vec<Column>,
    rows: u64,
}

#[derive(Clone, Copy, Default)]
struct Column {
    /// Whether the dataset takes its prompts or lengths from this column. A label here would be
    /// sent.
    is_read: bool,
    /// How many of the column's cells are not empty.
    filled: u64,
    /// How many of the column's cells are numbers.
    numbers: u64,
    sum: f64,
    /// What `sum` was at the last subtotal.
    subtotalled: f64,
    /// The smallest and the largest number.
    range: Option<(f64, f64)>,
}

/// A test of a number against a column, such as [`Column::sums_to`].
type Fits = fn(&Column, f64) -> bool;

impl Totals {
    /// `is_read` says of each column whether the dataset takes its prompts or lengths from it.
    pub fn new(is_read: impl Iterator<Item = bool>) -> Self {
        let columns = is_read.map(|is_read| Column { is_read, ..Column::default() });
        Self { columns: columns.collect(), rows: 0 }
    }

    pub fn add(&mut self, record: &ByteRecord) {
        self.rows += 1;
        for (column, cell) in self.columns.iter_mut().zip(cells(record)) {
            column.filled += u64::from(!cell.is_empty());
            if let Some(number) = readings(cell).next() {
                let (least, most) = column.range.unwrap_or((number, number));
                column.range = Some((least.min(number), most.max(number)));
                (column.numbers, column.sum) = (column.numbers + 1, column.sum + number);
            }
        }
    }

    /// Starts a new group of rows, which the next subtotal will cover.
    pub fn begin_group(&mut self) {
        self.columns.iter_mut().for_each(|column| column.subtotalled = column.sum);
    }

    /// Judges a row by its label, which is its first cell of text, and by its numbers.
    pub fn classify(&self, record: &ByteRecord) -> RowKind {
        let mut texts = self.filled(record).enumerate().filter(|(_, (_, cell))| !is_number(cell));
        let label = match texts.next() {
            None => None,
            Some((position, (column, cell))) => match label(cell) {
                Some(label) if position == 0 || column.is_read => Some(label),
                _ => return RowKind::Data,
            },
        };
        let has_more_text = texts.next().is_some();
        let proves = |fits: Fits, is_conclusive: fn(&Column) -> bool| {
            self.proves(record, label, fits, is_conclusive)
        };
        let has_sums = || proves(Column::sums_to, |column| column.numbers > 1);
        let may_be = |fits: Fits| {
            let mut numbers = self.numbers(record).peekable();
            numbers.peek().is_none() || numbers.any(|(column, cell)| column.accepts(cell, fits))
        };
        match label {
            None if self.lacks_a_usual_cell(record) && has_sums() => RowKind::Sums,
            None => RowKind::Data,
            Some(Label::Phrase) if !has_sums() => RowKind::Data,
            Some(Label::Sum) if has_more_text && has_sums() => RowKind::Unclear,
            _ if has_more_text => RowKind::Data,
            _ if self.columns.iter().all(|column| !column.is_numeric()) => RowKind::Data,
            Some(Label::Subtotal) if proves(Column::group_sums_to, |_| true) => RowKind::Subtotal,
            Some(Label::Sum | Label::Subtotal) if has_sums() => RowKind::Sums,
            Some(Label::Mean) if proves(Column::averages, Column::varies) => RowKind::Means,
            Some(Label::Sum | Label::Subtotal) if !may_be(Column::may_total) => RowKind::Data,
            Some(Label::Mean) if !may_be(Column::spans) => RowKind::Data,
            Some(_) => RowKind::Unclear,
        }
    }

    /// Whether a row's numbers prove that it is a summary. Each must fit its column or count the
    /// rows, and one must fit a conclusive column. For example, the mean of a column of equal values
    /// is not conclusive, since a row of data would look the same.
    fn proves(
        &self,
        record: &ByteRecord,
        label: Option<Label>,
        fits: Fits,
        is_conclusive: fn(&Column) -> bool,
    ) -> bool {
        let is_explained = |(column, cell): (&Column, &[u8])| {
            // A labelled total may hold the mean of a column whose sum is meaningless, like a rate.
            let may_be_mean = label.is_some() && !column.is_read && column.varies();
            column.accepts(cell, fits)
                || readings(cell).any(|number| number == self.rows as f64)
                || (may_be_mean && column.accepts(cell, Column::averages))
        };
        let is_proof =
            |(column, cell): (&Column, _)| is_conclusive(column) && column.accepts(cell, fits);
        self.numbers(record).all(is_explained) && self.numbers(record).any(is_proof)
    }

    /// A row's cells that are not empty, each with its column.
    fn filled<'a>(&self, record: &'a ByteRecord) -> impl Iterator<Item = (&Column, &'a [u8])> {
        self.columns.iter().zip(cells(record)).filter(|(_, cell)| !cell.is_empty())
    }

    fn numbers<'a>(&self, record: &'a ByteRecord) -> impl Iterator<Item = (&Column, &'a [u8])> {
        self.filled(record).filter(|(_, cell)| is_number(cell))
    }

    /// Whether a row has nothing in a column that every row above has filled.
    fn lacks_a_usual_cell(&self, record: &ByteRecord) -> bool {
        let cells = cells(record).chain(std::iter::repeat(&[][..]));
        self.columns.iter().zip(cells).any(|(it, cell)| cell.is_empty() && it.filled == self.rows)
    }
}

impl Column {
    /// Whether any reading of `cell` passes the test.
    fn accepts(&self, cell: &[u8], fits: Fits) -> bool {
        readings(cell).any(|number| fits(self, number))
    }

    fn is_numeric(&self) -> bool {
        self.numbers * 2 > self.filled
    }

    fn sums_to(&self, number: f64) -> bool {
        self.numbers > 0 && rounds_to(self.sum, number)
    }

    fn group_sums_to(&self, number: f64) -> bool {
        self.numbers > 0 && rounds_to(self.sum - self.subtotalled, number)
    }

    fn averages(&self, number: f64) -> bool {
        self.numbers > 0 && rounds_to(self.sum / self.numbers as f64, number)
    }

    fn varies(&self) -> bool {
        self.range.is_some_and(|(least, most)| least < most)
    }

    /// Whether `number` could be this column's total. A total that is out of date is still larger
    /// than any single value, and a total may also count the rows.
    fn may_total(&self, number: f64) -> bool {
        let is_above_all = self.range.is_some_and(|(_, most)| number > most);
        is_above_all || self.sums_to(number) || number == self.filled as f64
    }

    /// Whether `number` lies between the column's smallest and largest values, as any mean does.
    fn spans(&self, number: f64) -> bool {
        self.range.is_some_and(|(least, most)| (least..=most).contains(&number))
    }
}

/// Whether a spreadsheet may show `exact` as `shown`.
fn rounds_to(exact: f64, shown: f64) -> bool {
    (exact - shown).abs() <= 0.5 + exact.abs() * 1e-9
}

/// A row's cells without their padding. A lone dash counts as an empty cell.
fn cells(record: &ByteRecord) -> impl Iterator<Item = &[u8]> {
    record.iter().map(<[u8]>::trim_ascii).map(|cell| if cell == b"-" { &[] } else { cell })
}

fn is_number(cell: &[u8]) -> bool {
    readings(cell).next().is_some()
}

/// The numbers that a cell may stand for, the likeliest first. A dollar or percent sign is ignored.
fn readings(cell: &[u8]) -> impl Iterator<Item = f64> {
    let cell = cell.strip_prefix(b"$").or(cell.strip_suffix(b"%")).unwrap_or(cell).trim_ascii();
    let is_numeral = cell.len() <= LONGEST_CELL && cell.last().is_some_and(u8::is_ascii_digit);
    is_numeral.then(|| str::from_utf8(cell).ok()).flatten().into_iter().flat_map(number::readings)
}

/// Reads a cell as a label. Returns `None` for text that does not look like the label of a summary.
fn label(cell: &[u8]) -> Option<Label> {
    let text = str::from_utf8(cell).ok().filter(|text| text.len() <= LONGEST_CELL)?.to_lowercase();
    // A remark in brackets does not count, as in "Total (3 rows)".
    let text = text.split('(').next()?;
    let is_in = |list: &str, word: &str| list.split(' ').any(|known| known == word);
    let words = || text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    let mut keywords = words().filter(|word| !is_in(FILLER_WORDS, word));
    let known = match keywords.next().filter(|_| keywords.next().is_none()) {
        Some(word) if is_in(SUM_WORDS, word) || is_in(SUBTOTAL_WORDS, word) => {
            let is_partial = words().any(|word| is_in(SUBTOTAL_WORDS, word));
            Some(if is_partial { Label::Subtotal } else { Label::Sum })
        }
        Some(word) if is_in(MEAN_WORDS, word) => Some(Label::Mean),
        Some(word) => is_in(OTHER_WORDS, word).then_some(Label::Other),
        None => None,
    };
    // "Sum" is also a verb that opens prompts, as in "Sum these up".
    let names_total = words().any(|word| word != "sum" && is_in(SUM_WORDS, word));
    let names_all = words().next().is_some() && words().all(|word| is_in(FILLER_WORDS, word));
    let is_short = words().count() <= MAX_PHRASE_WORDS && !text.contains('?');
    known.or((is_short && (names_total || names_all)).then_some(Label::Phrase))
}
