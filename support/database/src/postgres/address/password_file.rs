//! libpq's password file, whose lines are `host:port:database:user:password`.

use std::path::Path;

/// The file's text, unless it is missing or other users can read it.
pub(super) async fn read(path: &Path) -> Option<String> {
    #[cfg(unix)]
    {
        use std::os::unix::fs::PermissionsExt;
        if tokio::fs::metadata(path).await.ok()?.permissions().mode() & 0o077 != 0 {
            tracing::warn!("the PostgreSQL password file is ignored until its mode is 0600");
            return None;
        }
    }
    Some(String::from_utf8_lossy(&tokio::fs::read(path).await.ok()?).into_owned())
}

/// The password on the first line that matches. `hosts` are the names of one host.
pub(super) fn find(
    file: &str,
    hosts: &[&str],
    port: u16,
    database: &str,
    user: &str,
) -> Option<String> {
    let port = port.to_string();
    let wanted = [hosts, &[&port], &[database], &[user]];
    file.lines().filter(|line| !line.starts_with('#')).find_map(|mut line| {
        for names in wanted {
            let (field, rest) = first_field(line);
            if !line.starts_with("*:") && !names.contains(&field.as_str()) {
                return None;
            }
            line = rest?;
        }
        Some(first_field(line).0)
    })
}

/// The text before the first `:` that no `\` escapes, and what follows it.
fn first_field(line: &str) -> (String, Option<&str>) {
    let mut field = String::new();
    let mut rest = line.chars();
    while let Some(character) = rest.next() {
        match character {
            ':' => return (field, Some(rest.as_str())),
            '\\' => field.push(rest.next().unwrap_or('\\')),
            _ => field.push(character),
        }
    }
    (field, None)
}
