//! The formats that a flag writes to a file of its own, once the run is over.

use std::io::{self, Write};
use std::path::PathBuf;

use crate::metrics::Report;
use crate::run::config::Output;

pub const EXPORTS: [Export; 2] = [
    Export {
        flag: "--html",
        name: "the page",
        path: |output| output.html.clone(),
        write: |report, out| report.page().write(out),
    },
    Export {
        flag: "--markdown",
        name: "the Markdown",
        path: |output| output.markdown.clone(),
        write: |report, out| report.page().write_markdown(out),
    },
];

#[derive(Debug)]
pub struct Export {
    pub flag: &'static str,
    /// As in "Saved the page".
    pub name: &'static str,
    pub path: fn(&Output) -> Option<PathBuf>,
    pub write: fn(&Report<'_>, &mut dyn Write) -> io::Result<()>,
}

impl PartialEq for Export {
    fn eq(&self, other: &Self) -> bool {
        self.flag == other.flag
    }
}
