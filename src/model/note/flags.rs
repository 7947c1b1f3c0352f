//! Notes on how the settings were read.

#[derive(Clone, Debug, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum FlagNote {
    NothingSaved,
}
