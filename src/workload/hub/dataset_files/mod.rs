//! Finds the files of one split of a data set, on the hub or in a local copy.

mod card;
mod layout;

use std::fs;
use std::path::{Path, PathBuf};

use self::layout::{choose, format_of, is_hidden};
use super::{HubError, Listing, Repository, Revision, is_repository_name};
use crate::workload::files::unreadable;
use crate::workload::{DatasetError, WorkloadNote};

/// How many levels of folders are searched. The limit also ends a loop of symbolic links.
const MAX_DEPTH: usize = 6;

/// The values of `--hf-subset` and `--hf-split`.
#[derive(Clone, Debug, Default)]
pub struct SubsetAndSplit {
    pub subset: Option<String>,
    pub split: Option<String>,
}

/// The files' local paths, after any download, and notes on what was chosen.
type Found = Result<(Vec<PathBuf>, Vec<WorkloadNote>), DatasetError>;

/// Finds the files of a data set. Its `location` is a folder, a file, or a name on the hub.
pub fn find(location: &str, part: &SubsetAndSplit) -> Found {
    let path = Path::new(location);
    if path.is_dir() {
        return in_folder(path, location, part);
    }
    if path.exists() || !is_repository_name(location) || format_of(location).is_some() {
        fs::metadata(path).map_err(|cause| unreadable(path, cause))?;
        let notes =
            part.subset.as_ref().or(part.split.as_ref()).map(|_| WorkloadNote::PartFlagsUnused);
        return Ok((vec![path.to_owned()], Vec::from_iter(notes)));
    }
    on_hub(location, part)
}

fn on_hub(location: &str, part: &SubsetAndSplit) -> Found {
    let name = location.to_owned();
    let failed = |cause| DatasetError::Hub { name: name.clone(), cause };
    let (revision, info) = match Repository::dataset(location).list().map_err(failed)? {
        Listing::Described(revision, info) => (revision, info),
        Listing::Folder(cached, cause) => {
            let (paths, mut notes) = in_folder(&cached, location, part)?;
            notes.push(WorkloadNote::OnlyCachedFilesRead { name, cause: cause.to_string() });
            return Ok((paths, notes));
        }
    };
    let names = info.siblings.iter().map(|file| file.rfilename.as_str());
    let (chosen, mut notes) = choose(location, names.collect(), &info.card_data, part)?;
    let paths = chosen.into_iter().map(|file| revision.fetch(file).map_err(failed));
    let paths = paths.collect::<Result<_, _>>()?;
    revision.remember(&info);
    if let Revision::Cached { cause, .. } = revision
        && !matches!(*cause, HubError::Offline(_))
    {
        notes.push(WorkloadNote::CachedCopyRead { name, cause: cause.to_string() });
    }
    Ok((paths, notes))
}

fn in_folder(folder: &Path, location: &str, part: &SubsetAndSplit) -> Found {
    let mut names = Vec::new();
    list(folder, "", &mut names)?;
    let card = card::read(folder)?;
    let (chosen, notes) =
        choose(location, names.iter().map(String::as_str).collect(), &card, part)?;
    Ok((chosen.into_iter().map(|name| folder.join(name)).collect(), notes))
}

/// Adds the files under `root/within` to `names`, as paths relative to `root`.
fn list(root: &Path, within: &str, names: &mut Vec<String>) -> Result<(), DatasetError> {
    let folder = root.join(within);
    for entry in fs::read_dir(&folder).map_err(|cause| unreadable(&folder, cause))? {
        let entry = entry.map_err(|cause| unreadable(&folder, cause))?;
        let name = format!("{within}{}", entry.file_name().to_string_lossy());
        if !entry.path().is_dir() {
            names.push(name);
        } else if !is_hidden(&name) && within.matches('/').count() < MAX_DEPTH {
            list(root, &format!("{name}/"), names)?;
        }
    }
    Ok(())
}
