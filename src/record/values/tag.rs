//! The facts about a setting that clap has no attribute for.

/// A fact about a setting, put on its field as `#[arg(group = Tag::Secret)]`.
///
/// clap's groups serve only as labels here, since they are the one stable way to attach data to a
/// flag. They are removed before a command line is parsed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::VariantArray)]
pub enum Tag {
    /// No error message repeats the value.
    Secret,
    /// A sweep may give a list of values.
    SweepAxis,
    /// The value is the length of a prompt. A sweep may vary it.
    InputLength,
    /// The value is an output limit. A sweep may vary it.
    OutputLength,
    /// Each class of a mix may have its own value. Settings of datasets and of the request body
    /// may without this tag.
    PerClass,
    /// A class of a mix may not have its own value, although this is a setting of the dataset or
    /// of the request body.
    WholeRun,
    /// The ranks of a distributed run may differ in this setting.
    PerRank,
    /// The value is JSON, which a config file may write as a table.
    Json,
    /// The value is a list with commas, which a config file may write as an array.
    CommaSeparated,
    /// Each value is `KEY=VALUE`. A config file may write them as a table.
    KeyEqualsValue,
    /// Each value is `KEY:VALUE`. A config file may write them as a table.
    KeyColonValue,
    /// The value is either a path or a name on the Hugging Face hub.
    MayBeOnHub,
    /// The value is a path relative to `--result-dir`, and not to the config file.
    InResultDir,
}

impl From<Tag> for clap::Id {
    fn from(tag: Tag) -> Self {
        <&'static str>::from(tag).into()
    }
}
