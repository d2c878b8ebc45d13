//! Keeps a SQLite file's log short, and keeps deleting possible on a full disk.
//!
//! A commit goes to the log, and a checkpoint later copies it into the file. If the file then
//! cannot grow, the log can never be used again, and even a delete has nowhere to go. So the file
//! may grow only by what the disk can hold, and a reserve file keeps a little room for a purge.
//!
//! Whatever filled the disk may take any room that is given up, so the reserve never goes at once.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
};

use fs4::FileExt;
use sqlx::{AssertSqlSafe, Executor, SqliteConnection};

use crate::Purpose;

const MIB: u64 = 1 << 20;
/// SQLite reuses its log only at a moment when nobody is reading it, which may never come.
const LONGEST_LOG: u64 = 16 * MIB;
/// Twice what SQLite lets into the log before a checkpoint.
const RESERVE: u64 = 8 * MIB;
/// What a write of a few rows needs in the log.
const STEP: u64 = 64 << 10;
/// Opening a database makes two small files beside it.
const ROOM_TO_OPEN: u64 = MIB / 4;
/// With this much room, no transaction needs a limit.
const PLENTY: u64 = 4_096 * MIB;

pub(super) struct Disk {
    file: PathBuf,
    page_size: u64,
    /// Whether the file and its connections are ours to limit, and not an application's.
    is_ours: bool,
    /// Whether a limit may be in force on the writing connection.
    is_limited: AtomicBool,
    /// The log's length when a long reader last kept it from being emptied.
    stuck_log: AtomicU64,
}

/// The state of the disk at one moment.
struct Room {
    available: u64,
    reserve: u64,
    /// How much of `reserve` has been spent, or was never laid.
    missing: u64,
}

impl Disk {
    /// Returns `None` for a database that has no file.
    pub(super) async fn of(
        connection: &mut SqliteConnection,
        is_ours: bool,
    ) -> sqlx::Result<Option<Self>> {
        let select = "SELECT file, page_size FROM pragma_database_list, pragma_page_size
            WHERE name = 'main'";
        let (file, page_size): (Vec<u8>, u64) =
            sqlx::query_as(select).fetch_one(connection).await?;
        let file = PathBuf::from(String::from_utf8_lossy(&file).into_owned());
        if !file.is_file() {
            return Ok(None);
        }
        Ok(Some(Self {
            file,
            page_size,
            is_ours,
            is_limited: AtomicBool::new(false),
            stuck_log: AtomicU64::new(0),
        }))
    }

    /// Takes only what opening needs from the reserve: whatever filled the disk may take the rest.
    pub(super) fn make_room_to_open(file: &Path) {
        if fs4::available_space(file).is_ok_and(|available| available < ROOM_TO_OPEN) {
            shrink_reserve(file, |left| left.saturating_sub(ROOM_TO_OPEN));
        }
    }

    pub(super) fn is_short_of_room(&self) -> bool {
        self.room().is_some_and(|room| room.is_short())
    }

    pub(super) fn has_long_log(&self) -> bool {
        length(&beside(&self.file, "-wal")) > LONGEST_LOG
    }

    /// Keeps a sixteenth, which goes only a step at a time.
    pub(super) fn spend_reserve(&self) {
        let kept = self.room().map_or(0, |room| room.reserve / 16);
        shrink_reserve(&self.file, |left| left.saturating_sub(STEP).min(kept));
    }

    /// Returns `false` if none was left.
    pub(super) fn spend_step_of_reserve(&self) -> bool {
        shrink_reserve(&self.file, |left| left.saturating_sub(STEP))
    }

    pub(super) async fn before_write(
        &self,
        connection: &mut SqliteConnection,
        purpose: Purpose,
    ) -> sqlx::Result<()> {
        let Some(mut room) = self.room() else { return Ok(()) };
        if room.is_short() {
            // The log may have no room to grow, so let this write start it afresh.
            _ = connection.execute("PRAGMA wal_checkpoint(RESTART)").await;
        }
        if !self.is_ours {
            return Ok(());
        }
        if room.missing > 0 && !room.is_short() && self.lay_reserve(room.reserve).is_err() {
            shrink_reserve(&self.file, |_| 0);
        }
        room = self.room().unwrap_or(room);
        let is_limited = room.available < PLENTY;
        if self.is_limited.swap(is_limited, Relaxed) || is_limited {
            // A new page takes room twice: in the log, and then in the file.
            let bytes = length(&self.file) + room.spare_for(purpose) / 2;
            let pages = if is_limited { bytes / self.page_size } else { u64::from(u32::MAX) };
            let limit = format!("PRAGMA max_page_count = {}", pages.max(1));
            connection.execute(AssertSqlSafe(limit)).await?;
        }
        Ok(())
    }

    /// Empties a log that has grown long, for which it waits until the readers have moved on.
    pub(super) async fn after_write(&self, connection: &mut SqliteConnection) {
        let log = beside(&self.file, "-wal");
        if length(&log) > self.stuck_log.load(Relaxed) + LONGEST_LOG {
            if let Err(error) = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").await {
                tracing::warn!(%error, "cannot empty SQLite's log");
            }
            // A backup can read for long. Do not make every write wait for it.
            self.stuck_log.store(length(&log), Relaxed);
        } else if self.stuck_log.load(Relaxed) > 0 {
            self.retry_without_waiting(connection).await;
            self.stuck_log.fetch_min(length(&log), Relaxed);
        }
    }

    /// Empties the log if all of it can be copied now, which shows that the long reader has gone.
    async fn retry_without_waiting(&self, connection: &mut SqliteConnection) {
        let copy = sqlx::query_as::<_, (i64, i64, i64)>("PRAGMA wal_checkpoint(PASSIVE)");
        if let Ok((0, frames, copied)) = copy.fetch_one(&mut *connection).await
            && frames == copied
        {
            _ = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").await;
        }
    }

    /// Returns `None` on a file system that does not say.
    fn room(&self) -> Option<Room> {
        let disk = fs4::statvfs(&self.file).ok().filter(|disk| disk.total_space() > 0)?;
        let reserve = RESERVE.min(disk.total_space() / 8);
        let missing = reserve.saturating_sub(length(&beside(&self.file, "-reserve")));
        Some(Room { available: disk.available_space(), reserve, missing })
    }

    fn lay_reserve(&self, bytes: u64) -> io::Result<()> {
        let reserve = File::create(beside(&self.file, "-reserve"))?;
        reserve.set_permissions(fs::metadata(&self.file)?.permissions())?;
        reserve.allocate(bytes)
    }
}

impl Room {
    fn is_short(&self) -> bool {
        self.available < 2 * self.reserve
    }

    /// What the database may grow into. A reserve that was spent is still only for clearing away,
    /// which can need new pages too: SQLite writes a changed row before it frees the old one.
    fn spare_for(&self, purpose: Purpose) -> u64 {
        let is_clearing = matches!(purpose, Purpose::Clear | Purpose::Erase);
        self.available.saturating_sub(if is_clearing { 0 } else { self.missing })
    }
}

/// Returns whether that gave up any room.
fn shrink_reserve(file: &Path, to: impl FnOnce(u64) -> u64) -> bool {
    let path = beside(file, "-reserve");
    let left = length(&path);
    let reserve = File::options().write(true).open(path);
    left > 0 && reserve.and_then(|reserve| reserve.set_len(to(left))).is_ok()
}

fn beside(file: &Path, suffix: &str) -> PathBuf {
    let mut path = file.as_os_str().to_owned();
    path.push(suffix);
    path.into()
}

fn length(file: &Path) -> u64 {
    fs::metadata(file).map_or(0, |file| file.len())
}
