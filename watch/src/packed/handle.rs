//! [`Handle`], the inside of a packed `Object`: a pointer to what the cache stores, and whatever has
//! been unpacked or decoded through this handle.
//!
//! Each handle has its own cell for that, so a reader leaves nothing behind in the cache's handle.

use std::borrow::Cow;
use std::fmt;
use std::sync::{Arc, OnceLock, Weak};

use once_cell::race::OnceBox;
use serde::Deserialize;

use super::packer::{Decoded, Stored, Value};
use crate::Error;
use crate::lender::{Lender, Lending};
use crate::model::content::Content;

pub(crate) struct Handle<T> {
    pub(crate) stored: Arc<Stored<T>>,
    cell: OnceBox<Cell>,
}

#[derive(Clone, Default)]
struct Cell {
    /// What a [`Loan`] holds. It becomes the handle's own if it is still there at the first read.
    lent: Weak<Opened>,
    own: OnceLock<Arc<Opened>>,
}

/// The readable forms of an object. Each is made when it is first needed.
#[derive(Default)]
struct Opened {
    wire: OnceLock<Vec<u8>>,
    lender: Lender,
    decoded: OnceLock<Decoded>,
}

/// Holds a packed object's wire bytes and decoded value for a handle that may never read them. See
/// [`Object::lend`](crate::Object::lend).
#[must_use = "dropping a loan ends it"]
pub struct Loan(#[expect(dead_code, reason = "it is held, not read")] Arc<Opened>);

impl<T> Handle<T> {
    pub(super) fn arriving(stored: Stored<T>, wire: &[u8], decoded: Option<Decoded>) -> Self {
        let opened = Opened {
            wire: wire.to_vec().into(),
            lender: Lender::default(),
            decoded: decoded.map_or_else(OnceLock::new, OnceLock::from),
        };
        let cell = Cell {
            lent: Weak::new(),
            own: Arc::new(opened).into(),
        };
        Self {
            stored: Arc::new(stored),
            cell: OnceBox::with_value(Box::new(cell)),
        }
    }

    pub(crate) fn undecoded(&self) -> Self {
        Self {
            stored: Arc::clone(&self.stored),
            cell: OnceBox::new(),
        }
    }

    pub(crate) fn is_transformed(&self) -> bool {
        self.stored.packer.is_transformed
    }

    pub(crate) fn lend(&mut self) -> Option<Loan> {
        let opened = self.at_hand()?;
        let cell = Cell {
            lent: Arc::downgrade(&opened),
            own: OnceLock::new(),
        };
        self.cell = OnceBox::with_value(Box::new(cell));
        Some(Loan(opened))
    }

    pub(crate) fn value(&self) -> &T {
        let Stored {
            header,
            compressed,
            packer,
        } = &*self.stored;
        let decoded = self.open().decoded.get_or_init(|| match &packer.value {
            Value::Unchecked(wrap) => wrap(compressed.clone()),
            Value::Checked(decode) => {
                let decode = || self.with_content(|content| decode(header, content)).unwrap_or_else(|error| {
                    let key = header.key();
                    panic!("the type of {key} refuses bytes that it accepted when they arrived: {error}")
                });
                (packer.recent).get_or_insert(self.stored.address(), header.encoded_size(), decode)
            }
        });
        (packer.cast)(decoded)
    }

    pub(crate) fn view<'a, V: Deserialize<'a>>(&'a self) -> Result<V, Error> {
        let (opened, compressed) = (self.open(), &self.stored.compressed);
        let format = compressed.format();
        let content = format.with_bytes(opened.wire.get_or_init(|| compressed.unpack()));
        format.views.check::<V>(&content, &opened.lender)?;
        super::read(&content, Lending::to_view(&opened.lender))
    }

    /// Shows `read` the wire bytes. If they have to be unpacked for that, they are not kept.
    pub(crate) fn with_content<R>(&self, read: impl FnOnce(&Content<'_>) -> R) -> R {
        let (opened, compressed) = (self.at_hand(), &self.stored.compressed);
        let wire = opened.as_ref().and_then(|opened| opened.wire.get());
        let wire = wire.map_or_else(|| Cow::Owned(compressed.unpack()), Cow::from);
        read(&compressed.format().with_bytes(&wire))
    }

    fn at_hand(&self) -> Option<Arc<Opened>> {
        let cell = self.cell.get()?;
        cell.own.get().cloned().or_else(|| cell.lent.upgrade())
    }

    fn open(&self) -> &Opened {
        let cell = self.cell.get_or_init(Box::default);
        cell.own
            .get_or_init(|| cell.lent.upgrade().unwrap_or_default())
    }
}

impl<T> Clone for Handle<T> {
    fn clone(&self) -> Self {
        Self {
            stored: Arc::clone(&self.stored),
            cell: self.cell.clone(),
        }
    }
}

/// Leaves out the bytes, which may be a Secret's.
impl fmt::Debug for Loan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Loan").finish_non_exhaustive()
    }
}
