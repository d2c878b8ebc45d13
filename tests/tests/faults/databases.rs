//! Empty databases, for the tests that leave the server itself alone.

use std::sync::LazyLock;

use dispatch_tests::servers::Postgres;
use tempfile::TempDir;

pub(crate) struct Database {
    pub(crate) url: String,
    _folder: Option<TempDir>,
}

impl Database {
    pub(crate) fn sqlite() -> Self {
        let folder = TempDir::new().unwrap();
        Self {
            url: format!("sqlite://{}/fleet.db", folder.path().display()),
            _folder: Some(folder),
        }
    }

    pub(crate) fn postgres() -> Self {
        static SERVER: LazyLock<Postgres> = LazyLock::new(Postgres::start);
        Self { url: SERVER.new_database(), _folder: None }
    }
}
