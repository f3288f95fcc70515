//! Parses PEM as leniently as Go does, and reads the fields of a certificate that rustls does not
//! expose.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use yasna::models::ObjectIdentifier;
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

/// The fields that we need of a certificate of any X.509 version. For a long time
/// `openssl x509 -req` made version 1, which API servers accept from clients and rustls cannot
/// parse.
pub(super) struct Summary {
    pub(super) validity: (Timestamp, Timestamp),
    pub(super) public_key_info: Vec<u8>,
    /// Whether it is of a later version than 1, which has no extensions.
    has_version: bool,
    /// The encoded list of extensions.
    extensions: Option<Vec<u8>>,
}

/// What a certificate's extensions allow.
pub(super) struct Limits {
    pub(super) is_authority: bool,
    pub(super) path_length: Option<u64>,
    pub(super) signs_certificates: bool,
    pub(super) for_servers: bool,
    pub(super) for_clients: bool,
    /// A critical extension that Go does not know.
    pub(super) unknown_critical: Option<ObjectIdentifier>,
}

impl Summary {
    pub(super) fn of(certificate: &[u8]) -> Option<Self> {
        let fields = elements(elements(certificate)?.first()?)?;
        let has_version = yasna::parse_der(fields.first()?, |field| field.read_tagged_der())
            .is_ok_and(|field| field.tag() == Tag::context(0));
        let [
            _serial,
            _algorithm,
            _issuer,
            validity,
            _subject,
            key,
            optional @ ..,
        ] = fields.get(usize::from(has_version)..)?
        else {
            return None;
        };
        let validity = elements(validity)?;
        Some(Self {
            validity: (time(validity.first()?)?, time(validity.get(1)?)?),
            public_key_info: key.clone(),
            has_version,
            extensions: optional.iter().find_map(|field| {
                let field = yasna::parse_der(field, |field| field.read_tagged_der()).ok()?;
                (field.tag() == Tag::context(3)).then(|| field.value().to_vec())
            }),
        })
    }

    /// `None` if an extension is malformed.
    pub(super) fn limits(&self) -> Option<Limits> {
        let mut limits = Limits {
            is_authority: !self.has_version,
            path_length: None,
            signs_certificates: true,
            for_servers: true,
            for_clients: true,
            unknown_critical: None,
        };
        for extension in self
            .extensions
            .as_deref()
            .map_or(Some(Vec::new()), elements)?
        {
            let fields = yasna::parse_ber(&extension, |extension| {
                extension.read_sequence(|fields| {
                    let id = fields.next().read_oid()?;
                    let is_critical = fields.read_optional(|flag| flag.read_bool())?;
                    Ok((id, is_critical == Some(true), fields.next().read_bytes()?))
                })
            });
            let (id, is_critical, value) = fields.ok()?;
            limits.add(id, is_critical, &value).ok()?;
        }
        Some(limits)
    }
}

impl Limits {
    fn add(&mut self, id: ObjectIdentifier, is_critical: bool, value: &[u8]) -> ASN1Result<()> {
        const KEY_USAGE: &[u64] = &[2, 5, 29, 15];
        const BASIC_CONSTRAINTS: &[u64] = &[2, 5, 29, 19];
        const EXTENDED_KEY_USAGE: &[u64] = &[2, 5, 29, 37];
        const ANY_USAGE: &[u64] = &[2, 5, 29, 37, 0];
        const SERVER_AUTH: &[u64] = &[1, 3, 6, 1, 5, 5, 7, 3, 1];
        const CLIENT_AUTH: &[u64] = &[1, 3, 6, 1, 5, 5, 7, 3, 2];
        const KEY_CERT_SIGN: u8 = 0x04;

        match id.components().as_slice() {
            KEY_USAGE => {
                let (bits, _) = yasna::parse_ber(value, |bits| bits.read_bitvec_bytes())?;
                let is_empty = bits.iter().all(|&byte| byte == 0);
                self.signs_certificates = is_empty || bits[0] & KEY_CERT_SIGN != 0;
            }
            BASIC_CONSTRAINTS => yasna::parse_ber(value, |constraints| {
                constraints.read_sequence(|fields| {
                    self.is_authority = fields.read_optional(|ca| ca.read_bool())? == Some(true);
                    self.path_length = fields.read_optional(|length| length.read_u64())?;
                    Ok(())
                })
            })?,
            EXTENDED_KEY_USAGE => {
                let all =
                    yasna::parse_ber(value, |all| all.collect_sequence_of(|id| id.read_oid()))?;
                let has = |usage: &[u64]| all.iter().any(|id| id.components() == usage);
                let has_any = all.is_empty() || has(ANY_USAGE);
                self.for_servers = has_any || has(SERVER_AUTH);
                self.for_clients = has_any || has(CLIENT_AUTH);
            }
            // Names, name constraints, revocation lists, and the four about policies.
            [2, 5, 29, 17 | 30 | 31 | 32 | 33 | 36 | 54] => {}
            _ if is_critical => self.unknown_critical = Some(id),
            _ => {}
        }
        Ok(())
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
