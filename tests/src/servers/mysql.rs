use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
    sync::atomic::{AtomicU32, Ordering},
};

use nix::{sys::signal::Signal, unistd::Uid};
use tempfile::TempDir;

use super::{
    account::{server_folder, unprivileged},
    port::Port,
    process::{Habits, Process, retry_lost_port, run},
};

const HABITS: Habits =
    Habits { logs_when_ready: "ready for connections", dies_of: Signal::SIGKILL };

/// Debian keeps it off the `PATH` of all but root.
const ON_DEBIAN: &str = "/usr/sbin/mariadbd";

const SMALL_AND_WITHOUT_DURABILITY: &[&str] =
    &["--innodb-buffer-pool-size=64M", "--innodb-flush-log-at-trx-commit=0"];
const FOR_MARIADB: &[&str] = &["--innodb-log-file-size=8M", "--debug-no-sync", "--userstat"];
const FOR_MYSQL: &[&str] = &[
    "--innodb-redo-log-capacity=32M",
    "--innodb-flush-method=nosync",
    "--innodb-doublewrite=OFF",
    "--sync-binlog=0",
    "--mysqlx=OFF",
    "--auto-generate-certs=OFF",
    "--sha256-password-auto-generate-rsa-keys=OFF",
];

/// A throwaway MySQL or MariaDB server.
#[derive(Debug)]
pub struct MySql {
    process: Option<Process>,
    flavor: Flavor,
    port: Port,
    folder: TempDir,
    databases: AtomicU32,
}

#[derive(Clone, Copy, Debug)]
enum Flavor {
    MySql,
    MariaDb,
}

impl MySql {
    /// Starts MySQL, with its default collation and its default way of logging in.
    pub fn start() -> Self {
        let folder = server_folder("dispatch-mysql-");
        let mut install = Flavor::MySql.command(&installed("mysqld"), folder.path());
        run(install.arg("--initialize-insecure"), b"");
        Self::launched(Flavor::MySql, folder)
    }

    /// Starts MariaDB with Debian's default collation, which overlooks case and accents.
    pub fn start_mariadb() -> Self {
        let folder = server_folder("dispatch-mariadb-");
        let mut install = Flavor::MariaDb.command(Path::new("mariadb-install-db"), folder.path());
        run(install.args(["--auth-root-authentication-method=normal", "--skip-test-db"]), b"");
        Self::launched(Flavor::MariaDb, folder)
    }

    fn launched(flavor: Flavor, folder: TempDir) -> Self {
        let (process, port) = retry_lost_port(|| {
            let port = Port::claim();
            Ok((flavor.launch(folder.path(), &port)?, port))
        });
        Self { process: Some(process), flavor, port, folder, databases: 0.into() }
    }

    /// Starts MySQL again as a second container of one image would be: alike in all but its UUID.
    pub fn restart_as_another(&mut self) {
        self.administer("FLUSH ENGINE LOGS");
        self.process = None;
        fs::remove_file(self.folder.path().join("data/auto.cnf")).expect("the file of its UUID");
        self.process = Some(retry_lost_port(|| self.flavor.launch(self.folder.path(), &self.port)));
    }

    /// The loopback port that it listens on.
    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// Creates an empty database and returns its URL.
    pub fn new_database(&self) -> String {
        let name = format!("test_{}", self.databases.fetch_add(1, Ordering::Relaxed));
        self.administer(&format!("CREATE DATABASE {name};"));
        format!("mysql://root@127.0.0.1:{}/{name}", self.port())
    }

    /// Runs statements as the superuser.
    pub fn administer(&self, sql: &str) {
        let mut client = match self.flavor {
            Flavor::MySql => Command::new(installed("mysql")),
            Flavor::MariaDb => Command::new("mariadb"),
        };
        client.args(["--no-defaults", "--user=root", "--host=127.0.0.1"]);
        run(client.arg(format!("--port={}", self.port())), sql.as_bytes());
    }
}

impl Flavor {
    fn command(self, program: &Path, folder: &Path) -> Command {
        let mut command = unprivileged(Command::new(program));
        let path = folder.display();
        command.args(["--no-defaults".into(), format!("--datadir={path}/data")]);
        // Servers that shared a folder would delete each other's temporary tables.
        command.arg(format!("--tmpdir={path}"));
        command.args(SMALL_AND_WITHOUT_DURABILITY).args(match self {
            Self::MySql => FOR_MYSQL,
            Self::MariaDb => FOR_MARIADB,
        });
        command.current_dir(folder);
        command
    }

    fn launch(self, folder: &Path, port: &Port) -> Result<Process, String> {
        let program = match self {
            Self::MySql => installed("mysqld"),
            Self::MariaDb if Path::new(ON_DEBIAN).exists() => ON_DEBIAN.into(),
            Self::MariaDb => "mariadbd".into(),
        };
        let mut server = self.command(&program, folder);
        server.args(["--bind-address=127.0.0.1", "--socket=socket"]);
        if let Self::MariaDb = self {
            // MySQL needs to resolve names, because its superuser is known only at `localhost`.
            server.arg("--skip-name-resolve");
        }
        server.args(["--character-set-server=utf8mb4", &format!("--port={}", port.number())]);
        Process::start(server, folder, HABITS)
    }
}

/// A program of the MySQL that `DISPATCH_TEST_MYSQL` names, or else of the one from `tests/run`.
fn installed(program: &str) -> PathBuf {
    let default = || format!("/var/tmp/dispatch-tests-mysql-{}", Uid::effective()).into();
    PathBuf::from(env::var_os("DISPATCH_TEST_MYSQL").unwrap_or_else(default))
        .join("bin")
        .join(program)
}
