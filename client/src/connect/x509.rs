//! Parses PEM as leniently as Go does, and reads a certificate's validity period and public key,
//! which rustls does not expose for every X.509 version.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use yasna::tags::TAG_UTCTIME;
use yasna::{ASN1Result, BERReader, Tag};

/// The well-formed PEM blocks in `text` that are a `T`. Like Go, this skips broken blocks and PEM
/// headers.
fn pem_blocks<T: PemObject>(text: &str) -> impl Iterator<Item = T> {
    text.split("-----BEGIN ").skip(1).filter_map(|rest| {
        let lines: Vec<_> = (rest.lines().map(str::trim))
            .filter(|line| !line.contains(':'))
            .collect();
        T::from_pem_slice(format!("-----BEGIN {}", lines.join("\n")).as_bytes()).ok()
    })
}

/// Every certificate in a PEM text. Fails if there are none.
pub(super) fn certificates(text: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    let all: Vec<_> = pem_blocks(text).collect();
    if all.is_empty() {
        return Err("there is no complete PEM block of type CERTIFICATE".into());
    }
    Ok(all)
}

/// The content of the first block whose label ends in `PRIVATE KEY`, whatever its format.
pub(super) fn private_key(text: &str) -> Result<PrivatePkcs8KeyDer<'static>, &'static str> {
    const ENDING: &str = "PRIVATE KEY-----";
    let label = (text.split("-----BEGIN ").skip(1))
        .find_map(|rest| rest.lines().next()?.trim_end().strip_suffix(ENDING))
        .unwrap_or_default();
    if label.starts_with("ENCRYPTED") || text.contains("DEK-Info:") {
        return Err("the key is encrypted; decrypt it with `openssl pkey`");
    }
    let relabelled = text.replace(&format!("{label}{ENDING}"), ENDING);
    let key = pem_blocks(&relabelled).next();
    key.ok_or("there is no complete PEM block of type PRIVATE KEY")
}

/// The validity period and public key of a certificate of any X.509 version. For a long time
/// `openssl x509 -req` made version 1, which API servers accept from clients and rustls cannot
/// parse.
pub(super) struct Summary {
    pub(super) validity: (Timestamp, Timestamp),
    pub(super) public_key_info: Vec<u8>,
}

impl Summary {
    pub(super) fn of(certificate: &[u8]) -> Option<Self> {
        let fields = elements(elements(certificate)?.first()?)?;
        let has_version = yasna::parse_der(fields.first()?, |field| field.read_tagged_der())
            .is_ok_and(|field| field.tag() == Tag::context(0));
        let [_serial, _algorithm, _issuer, validity, _subject, key, ..] =
            fields.get(usize::from(has_version)..)?
        else {
            return None;
        };
        let validity = elements(validity)?;
        Some(Self {
            validity: (time(validity.first()?)?, time(validity.get(1)?)?),
            public_key_info: key.clone(),
        })
    }
}

/// The encoded elements of a SEQUENCE.
fn elements(der: &[u8]) -> Option<Vec<Vec<u8>>> {
    fn raw(element: BERReader<'_, '_>) -> ASN1Result<Vec<u8>> {
        element.read_der()
    }
    yasna::parse_der(der, |sequence| sequence.collect_sequence_of(raw)).ok()
}

fn time(der: &[u8]) -> Option<Timestamp> {
    let time = yasna::parse_der(der, |time| time.read_tagged_der()).ok()?;
    let digits = str::from_utf8(time.value()).ok()?;
    let century = match time.tag() {
        TAG_UTCTIME if digits < "50" => "20",
        TAG_UTCTIME => "19",
        _ => "",
    };
    let civil = DateTime::strptime("%Y%m%d%H%M%SZ", format!("{century}{digits}")).ok()?;
    // "No expiry" is written as the last second of 9999, which is just out of range.
    Some(TimeZone::UTC.to_timestamp(civil).unwrap_or(Timestamp::MAX))
}
