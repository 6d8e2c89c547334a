//! What can be written as one record.

use bytes::Bytes;
use strandline_engine::{BatchBuilder, NewRecord};

/// Text or bytes are a record's value, and a pair of them is its key and value. For headers, a
/// timestamp or a null value, use a [`NewRecord`].
pub trait ToRecord {
    /// The record, which borrows from this.
    fn to_record(&self) -> NewRecord<'_>;
}

impl ToRecord for NewRecord<'_> {
    fn to_record(&self) -> NewRecord<'_> {
        *self
    }
}

impl<T: ToRecord + ?Sized> ToRecord for &T {
    fn to_record(&self) -> NewRecord<'_> {
        T::to_record(self)
    }
}

impl<K: AsRef<[u8]>, V: AsRef<[u8]>> ToRecord for (K, V) {
    fn to_record(&self) -> NewRecord<'_> {
        NewRecord::new(Some(self.0.as_ref()), Some(self.1.as_ref()))
    }
}

impl<const N: usize> ToRecord for [u8; N] {
    fn to_record(&self) -> NewRecord<'_> {
        self[..].to_record()
    }
}

macro_rules! values {
    ($($value:ty),+) => {$(
        impl ToRecord for $value {
            fn to_record(&self) -> NewRecord<'_> {
                NewRecord::new(None, Some(self.as_ref()))
            }
        }
    )+};
}

values!(str, String, [u8], Vec<u8>, Bytes);

/// A batch whose records are dated `unix_millis`, unless they have timestamps of their own.
pub(super) fn dated_batch(unix_millis: i64) -> BatchBuilder {
    strandline_engine::Batch::builder().timestamp(unix_millis)
}
