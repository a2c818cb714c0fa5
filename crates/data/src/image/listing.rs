//! A compact list of image files, in the order of torchvision's `ImageFolder`.

use std::path::{MAIN_SEPARATOR, PathBuf};

use super::format::changed;
use super::orientation::Orientation;
use super::{Size, walk};
use crate::{DataError, Needs, Request};

pub(super) struct Listing {
    /// None where labels are not wanted.
    pub classes: Option<Vec<String>>,
    pub entries: Vec<Entry>,
    roots: Vec<Root>,
    /// Every image's path from its root, end to end.
    names: String,
    depth: usize,
}

/// A class's folder; or, with no labels, a path that was given.
struct Root {
    path: PathBuf,
    class: usize,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Entry {
    /// Where the image's record starts.
    pub offset: u64,
    pub sides: [u32; 2],
    pub orientation: Orientation,
    root: u32,
    name_start: u32,
    name_len: u16,
}

impl Entry {
    pub fn size(&self) -> Size {
        self.sides.map(|side| side as usize)
    }

    fn name<'a>(&self, names: &'a str) -> &'a str {
        &names[self.name_start as usize..][..self.name_len.into()]
    }
}

impl Listing {
    /// Lists the images, leaving their sizes, orientations and offsets to the caller.
    pub fn new(paths: &[PathBuf], request: &Request) -> Result<Self, DataError> {
        let (roots, classes) = if request.labels {
            let (roots, classes) = class_roots(paths, request.classes)?;
            (roots, Some(classes))
        } else {
            (paths.iter().map(|path| Root { path: path.clone(), class: 0 }).collect(), None)
        };

        // Counting first lets the lists be allocated once, at their exact size.
        let (mut count, mut name_bytes, mut depth) = (0, 0, 1);
        let may_be_empty = request.labels && request.classes.is_some();
        for root in &roots {
            let before = count;
            depth = depth.max(walk::images(&root.path, &mut |name| {
                count += 1;
                name_bytes += name.len();
                Ok(())
            })?);
            if count == before && !may_be_empty {
                return Err(no_images(&root.path));
            }
        }
        if count == 0 {
            return Err(no_images(&paths[0]));
        }
        if u32::try_from(name_bytes).is_err() {
            return Err(DataError::bad(format!("{count} images are too many to list; give fewer")));
        }

        let (mut entries, mut names) =
            (Vec::with_capacity(count), String::with_capacity(name_bytes));
        for (index, root) in roots.iter().enumerate() {
            walk::images(&root.path, &mut |name| {
                let (name_start, name_len) = (names.len() as u32, name.len() as u16);
                entries.push(Entry {
                    root: index as u32,
                    name_start,
                    name_len,
                    ..Entry::default()
                });
                names.push_str(name);
                Ok(())
            })?;
        }
        if (entries.len(), names.len()) != (count, name_bytes) {
            return Err(changed(&paths[0]));
        }
        entries.sort_unstable_by_key(|entry| {
            let name = entry.name(&names);
            (entry.root, name.rsplit_once(MAIN_SEPARATOR).unwrap_or(("", name)))
        });
        Ok(Self { classes, entries, roots, names, depth })
    }

    pub fn path(&self, sample: usize) -> PathBuf {
        let entry = &self.entries[sample];
        let root = &self.roots[entry.root as usize].path;
        if entry.name_len == 0 { root.clone() } else { root.join(entry.name(&self.names)) }
    }

    pub fn class(&self, sample: usize) -> usize {
        self.roots[self.entries[sample].root as usize].class
    }

    pub fn add_to(&self, needs: &mut Needs) {
        let roots: usize = self.roots.iter().map(|r| size_of::<Root>() + r.path.capacity()).sum();
        let classes = self.classes.iter().flatten().map(|name| size_of::<String>() + name.len());
        let folders = (roots + classes.sum::<usize>()) as u64;
        needs.hold(folders + (size_of_val(&self.entries[..]) + self.names.len()) as u64);
        // The lists of folders grow by doubling, and are copied, before they are trimmed.
        needs.preparing += 4 * folders + self.depth as u64 * walk::BYTES_PER_LEVEL;
    }
}

fn no_images(folder: &std::path::Path) -> DataError {
    DataError::bad(format!(
        "{} holds no JPEG or PNG images; add some, or leave it out",
        folder.display()
    ))
}

/// Every class's folder under `paths`, and the classes by number.
fn class_roots(
    paths: &[PathBuf],
    known: Option<&[String]>,
) -> Result<(Vec<Root>, Vec<String>), DataError> {
    let found = paths.iter().map(|path| walk::class_names(path)).collect::<Result<Vec<_>, _>>()?;
    let mut classes = known.map_or_else(|| found.concat(), <[_]>::to_vec);
    if known.is_none() {
        classes.sort_unstable();
        classes.dedup();
        classes.shrink_to_fit();
    }
    let mut roots = Vec::with_capacity(found.iter().map(Vec::len).sum());
    for (folder, names) in paths.iter().zip(&found) {
        for name in names {
            let path = folder.join(name);
            let class = classes.iter().position(|class| class == name).ok_or_else(|| {
                DataError::bad(format!(
                    "{} is not one of the {} classes that the model is trained on; \
                     rename or remove it",
                    path.display(),
                    classes.len()
                ))
            })?;
            roots.push(Root { path, class });
        }
    }
    Ok((roots, classes))
}
