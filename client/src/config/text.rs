//! Reads text files of bounded size. Kubeconfigs, tokens and certificates are all read through here.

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
    decode(&bytes)
}

/// Decodes UTF-8, or the UTF-16 that a byte-order mark announces, as PowerShell's `>` writes it.
/// All line endings become `\n`.
pub(crate) fn decode(bytes: &[u8]) -> io::Result<String> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    // Unmarked UTF-16 is often valid UTF-8, with a NUL beside each letter.
    if is_malformed || text.contains('\0') {
        let message = "its encoding is neither UTF-8 nor UTF-16 with a byte-order mark; \
                       save it as UTF-8";
        return Err(io::Error::new(io::ErrorKind::InvalidData, message));
    }
    // Concatenating files leaves byte-order marks in the middle, and DOS tools end a file with
    // Ctrl-Z.
    Ok((text.trim_end_matches('\x1a').replace('\u{feff}', ""))
        .replace("\r\n", "\n")
        .replace('\r', "\n"))
}
