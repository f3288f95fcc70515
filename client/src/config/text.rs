//! Reads text files of bounded size, in any of the encodings and line endings that editors and
//! shells write. Kubeconfigs, tokens and certificates are all read through here.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// Room for a kubeconfig with a thousand clusters and their certificates.
const MAX_FILE_MIB: usize = 16;

pub(crate) fn read(path: &Path) -> io::Result<String> {
    let limit = MAX_FILE_MIB << 20;
    let mut bytes = Vec::new();
    let file = File::open(path)?;
    file.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > limit {
        let message = format!("the file is larger than {MAX_FILE_MIB} MiB");
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
    }
    Ok(decode(&bytes))
}

/// Decodes UTF-8, UTF-16 (which PowerShell's `>` writes) or else Windows-1252, and converts all
/// line endings to `\n`.
pub(crate) fn decode(bytes: &[u8]) -> String {
    use encoding_rs::{UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

    let without_mark = match bytes {
        [0, 1..=255, ..] => UTF_16BE,
        [1..=255, 0, ..] => UTF_16LE,
        _ if str::from_utf8(bytes).is_ok() => UTF_8,
        _ => WINDOWS_1252,
    };
    // A byte-order mark overrules the guess.
    let (text, ..) = without_mark.decode(bytes);
    // Concatenating files leaves byte-order marks in the middle, and DOS tools end a file with
    // Ctrl-Z.
    text.trim_end_matches('\x1a')
        .replace('\u{feff}', "")
        .replace("\r\n", "\n")
        .replace('\r', "\n")
}
