//! `qdispatch agent-files`: the three files that osqueryd needs in order to join.

mod address;
mod authorities;
mod flags;

use std::{
    fmt::Display,
    io::{self, Write},
    path::{Path, PathBuf},
    process::ExitCode,
    thread,
    time::Duration,
};

use address::Address;
use anyhow::{Result, ensure};
use flags::{Features, installed};
use secrecy::{ExposeSecret, SecretString};

use crate::{
    data_dir::{
        DataDir, server_names,
        serving::{Presented, Serving},
    },
    files::{self, Readers},
    output,
    pki::pem_files,
    secret,
    secret::accepted,
};

const FLAGS_FILE: &str = "osquery.flags";
const CA_FILE: &str = "ca.pem";
const SECRET_FILE: &str = "enroll-secret";
const UNCHECKED: &str = "(if agents will reach a proxy or another server, add --unchecked)";

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// Where agents reach the server, as HOST:PORT. The port is 443 unless given
    #[arg(value_parser = Address::parse)]
    address: Address,

    /// The folder to write the files to
    #[arg(long, value_name = "DIR", default_value = "agent-files")]
    out: PathBuf,

    /// The folder that will hold them on each agent
    #[arg(long, value_name = "DIR", default_value = "/etc/osquery")]
    install_dir: String,

    /// The CA for agents to trust, as PEM [default: that of the server's certificate]
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,

    /// The enrol secret. Of several, agents get the first [default: the server's]
    #[arg(long, env = "QDISPATCH_ENROLL_SECRET", hide_env_values = true, value_name = "SECRET")]
    #[arg(allow_hyphen_values = true)]
    enroll_secret: Option<SecretString>,

    /// A file that holds the value of --enroll-secret
    #[arg(long, env = "QDISPATCH_ENROLL_SECRET_FILE", value_name = "FILE")]
    enroll_secret_file: Option<PathBuf>,

    #[command(flatten)]
    features: Features,

    /// Takes no account of what the server in the data folder serves
    #[arg(long)]
    unchecked: bool,

    #[command(flatten)]
    data_dir: DataDir,
}

pub(super) fn run(args: Args) -> Result<ExitCode> {
    let Args { address, out, data_dir, .. } = &args;
    let install_dir = args.install_dir.trim().trim_end_matches(['/', '\\']);
    ensure!(!install_dir.contains(char::is_control), "--install-dir holds a control character");
    // cmd leaves single quotes in place, and takes a last `\"` for a quote.
    ensure!(
        !install_dir.starts_with(['\'', '~']) && !install_dir.contains('"'),
        "--install-dir has a quote or a ~, which osqueryd would take for part of the name"
    );
    let serving = if args.unchecked { None } else { settled(data_dir)? };
    let serving = serving.as_ref();
    let ca = authorities::choose(args.ca.as_deref(), &address.name, data_dir, serving)?;
    // An instance with only the API knows nothing more about the agents' instances.
    let serving = serving.filter(|serving| serving.agents);
    let secret = enroll_secret(&args, serving)?;
    let (flags, duties) = args.features.flags(address, install_dir, serving)?;

    files::private_folder(out)?;
    let is_data_dir = out.canonicalize().ok() == data_dir.path().canonicalize().ok();
    ensure!(!is_data_dir, "--out is the data folder, whose files it would replace");
    if ca.include_generated {
        server_names::add(&data_dir.server_names(), &address.name)?;
    }
    let ca = pem_files::text(&ca.certificates);
    files::replace(&out.join(FLAGS_FILE), Readers::Anyone, flags.as_bytes())?;
    files::replace(&out.join(CA_FILE), Readers::Anyone, ca.as_bytes())?;
    files::replace(&out.join(SECRET_FILE), Readers::Owner, secret.expose_secret().as_bytes())?;

    if let Some(serving) = serving {
        warn_if_out_of_reach(address, serving);
    }
    writeln!(
        io::stdout(),
        "Wrote {FLAGS_FILE}, {CA_FILE} and {SECRET_FILE} to {}.\n\
        Copy them to {install_dir} on each machine, and start osqueryd with {}.\n\
        Agents will connect to {address}, for {}.",
        out.display(),
        flagfile_argument(&installed(install_dir, FLAGS_FILE)),
        duties.join(", "),
    )?;
    Ok(ExitCode::SUCCESS)
}

/// `--flagfile`, quoted for the agent's shell if it needs to be.
fn flagfile_argument(path: &str) -> String {
    let is_windows = path.contains('\\') || path.get(1..2) == Some(":");
    let is_plain = |it: char| it.is_alphanumeric() || "/\\:._-".contains(it);
    if path.chars().all(is_plain) {
        format!("--flagfile={path}")
    } else if is_windows {
        // The only quotes that both cmd and PowerShell take. No path there can hold one.
        format!("--flagfile=\"{path}\"")
    } else {
        format!("--flagfile='{}'", path.replace('\'', r"'\''"))
    }
}

/// What the server serves, once it has had time to notice a certificate that was just replaced.
fn settled(folder: &DataDir) -> Result<Option<Serving>> {
    for _ in 0..30 {
        let Some(serving) = Serving::read(folder)? else { return Ok(None) };
        let (Presented::Own { file, .. }, Some(in_use)) =
            (&serving.certificate, serving.own_chain()?)
        else {
            return Ok(Some(serving));
        };
        // The file may be out of our reach, as it is outside the server's container.
        let on_disk = pem_files::certificates(Path::new(file)).unwrap_or_default();
        if on_disk.iter().all(|certificate| in_use.contains(certificate)) {
            return Ok(Some(serving));
        }
        thread::sleep(Duration::from_millis(100));
    }
    warn(
        "--tls-cert has changed, and the server has not taken it: these files are for the old one",
    );
    Serving::read(folder)
}

fn enroll_secret(args: &Args, serving: Option<&Serving>) -> Result<SecretString> {
    let value = args.enroll_secret.as_slice();
    let file = args.enroll_secret_file.as_slice();
    let mut secrets = secret::several("--enroll-secret", value, file)?;
    if secrets.is_empty() {
        let own = serving.and_then(|serving| serving.enroll_secret_file.as_ref());
        let own = own.map(PathBuf::from).filter(|file| file.exists());
        let file = own.unwrap_or_else(|| args.data_dir.enroll_secret());
        secrets = secret::read(&generated(file, "--enroll-secret-file")?)?;
    }
    let digest = accepted::digest(secrets[0].expose_secret());
    ensure!(
        serving.is_none_or(|serving| serving.enroll_secret_digests.contains(&digest)),
        "the server would refuse this enrol secret: give its own with --enroll-secret-file, or \
        send it SIGHUP if its file has changed {UNCHECKED}"
    );
    Ok(secrets.swap_remove(0))
}

/// A balancer or a forwarded port may make up for either.
fn warn_if_out_of_reach(address: &Address, serving: &Serving) {
    let Some(listen) = serving.listen else { return };
    if serving.certificate == Presented::Nothing {
        return;
    }
    if listen.ip().is_loopback() && !address.is_loopback() {
        warn(format_args!("the server listens on {listen}, which other machines cannot reach"));
    }
    if listen.port() != address.port {
        warn(format_args!("the server listens on port {}, not {}", listen.port(), address.port));
    }
}

fn warn(warning: impl Display) {
    output::note(format_args!("warning: {warning}"));
}

/// Generating a missing file here would give agents one that no server knows.
fn generated(file: PathBuf, flag: &str) -> Result<PathBuf> {
    let name = file.display();
    ensure!(
        file.exists(),
        "there is no {name}: run `qdispatch serve`, or give --data-dir or {flag}"
    );
    Ok(file)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_flag_is_quoted_for_the_agents_shell() {
        for (path, quoted) in [
            ("/etc/osquery/f", "/etc/osquery/f"),
            (r"C:\osquery\f", r"C:\osquery\f"),
            (r"C:\Program Files (x86)\f", r#""C:\Program Files (x86)\f""#),
            ("C:/Program Files/f", r#""C:/Program Files/f""#),
            ("/Library/Zoe's $x/f", r"'/Library/Zoe'\''s $x/f'"),
        ] {
            assert_eq!(flagfile_argument(path), format!("--flagfile={quoted}"));
        }
    }
}
