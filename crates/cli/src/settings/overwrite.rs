//! Changes a file that other runs of this command may be changing too.

use std::fs::{self, File, TryLockError};
use std::io::{Read, Seek, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::output;

/// As many as Linux follows.
const MAX_LINKS: usize = 40;

/// A file that no other run reads for `--write`, or changes, until this is dropped.
pub struct LockedFile {
    /// Never a symbolic link.
    path: PathBuf,
    /// The content when the lock was taken. `None` if the file does not exist.
    pub bytes: Option<Vec<u8>>,
    _lock: File,
}

impl LockedFile {
    /// Waits until the other runs have ended.
    pub fn open(given: &Path) -> Result<Self> {
        let mut path = std::path::absolute(given)?;
        for _ in 0..MAX_LINKS {
            let Ok(target) = fs::read_link(&path) else { break };
            path = folder_of(&path)?.join(target);
        }
        // The file may not exist yet, so its folder is locked. Windows cannot lock a folder.
        let lock = match cfg!(unix) {
            true => File::open(folder_of(&path)?)?,
            false => File::create(std::env::temp_dir().join("kubectl-placement-write.lock"))?,
        };
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => {
                output::note(format_args!("Waiting for another run of --write before reading {}.", given.display()));
                lock.lock()?;
            }
            locked => locked?,
        }
        let bytes = path.try_exists()?.then(|| fs::read(&path)).transpose()?;
        Ok(Self { path, bytes, _lock: lock })
    }

    /// Writes into the file itself. A new file in its place would have another owner, group and access list, and
    /// would cut its hard links.
    pub fn overwrite(&self, new: &[u8]) -> Result<()> {
        const CHANGED: &str = "the file changed while this command ran: run the command again";
        ensure!(self.path.try_exists()? == self.bytes.is_some(), CHANGED);
        // The copy shows that there is room, and has the whole text if the machine stops in the middle of the write.
        let mut copy =
            tempfile::Builder::new().prefix("placement-").suffix(".new").tempfile_in(folder_of(&self.path)?)?;
        copy.write_all(new)?;
        copy.as_file().sync_all()?;
        let mut file = match &self.bytes {
            None => File::create_new(&self.path)?,
            Some(old) => {
                ensure!(!fs::metadata(&self.path)?.permissions().readonly(), "the file is read-only: make it writable");
                let (mut file, mut now) = (File::options().read(true).write(true).open(&self.path)?, Vec::new());
                // Another run may reach the file through a hard link in another folder.
                file.lock()?;
                file.read_to_end(&mut now)?;
                ensure!(now == *old, CHANGED);
                file.rewind()?;
                file
            }
        };
        let written = file.write_all(new).and_then(|()| file.set_len(new.len() as u64)).and_then(|()| file.sync_all());
        copy.disable_cleanup(written.is_err());
        written.with_context(|| format!("the file may be damaged. Its complete text is in {}", copy.path().display()))
    }
}

fn folder_of(path: &Path) -> Result<&Path> {
    path.parent().context("the path has no parent folder")
}
