//! The types that can name a node.

mod fingerprint;
mod parts;

use std::sync::Arc;

pub(crate) use fingerprint::{Fingerprint, hash};
pub use parts::IdParts;
pub(crate) use parts::{Id, Kind};
use parts::{Parts, kinds_returned_by};
use uuid::Uuid;

use crate::NodeId;

/// A type that names nodes. An id is one or more parts, and each is an integer, a UUID or text.
///
/// | Type | In a `ScanStore`, its column holds |
/// |---|---|
/// | `i8` to `i64`, `u8` to `u64`, [`NodeId`] | integers of any width or sign |
/// | [`Uuid`] | UUIDs: in their own type, as 16 bytes, or as text in lower or upper case, with or without hyphens |
/// | `String`, `Box<str>`, `Arc<str>`, `&'static str` | text, in any collation, or its bytes |
/// | a tuple of two to six ids | one column for each part |
///
/// A type of your own says what it is made of:
///
/// ```
/// use dispatch_queries::{IdParts, NodeIdType};
/// use uuid::Uuid;
///
/// #[derive(Clone)]
/// struct DeviceId(Uuid);
///
/// impl NodeIdType for DeviceId {
///     fn parts(&self) -> impl IdParts {
///         self.0
///     }
/// }
///
/// #[derive(Clone)]
/// struct Device {
///     tenant: String,
///     id: DeviceId,
/// }
///
/// impl NodeIdType for Device {
///     fn parts(&self) -> impl IdParts {
///         (&self.tenant, &self.id)
///     }
/// }
/// ```
pub trait NodeIdType: Clone + Send + Sync + 'static {
    /// What tells this node from every other. Ids with the same parts are the same node, so
    /// wrapping an id in a type of your own does not change its key in the cache.
    fn parts(&self) -> impl IdParts;
}

/// The kind of each part of a `Node`, in order. There is at least one.
#[cfg_attr(
    not(any(feature = "sqlite", feature = "postgres", feature = "mysql")),
    allow(dead_code, reason = "only columns have kinds")
)]
pub(crate) fn kinds<Node: NodeIdType>() -> Vec<Kind> {
    let mut kinds = Vec::new();
    kinds_returned_by(Node::parts, &mut kinds);
    kinds
}

/// The parts of `node`, in the order of its [`kinds`].
pub(crate) fn parts<Node: NodeIdType>(node: &Node) -> Vec<Id<'_>> {
    let mut parts = Vec::new();
    for_each_part(node, |part| parts.push(part));
    parts
}

/// As [`parts`], with no allocation.
pub(crate) fn for_each_part<'a, Node: NodeIdType>(node: &'a Node, mut visit: impl FnMut(Id<'a>)) {
    node.for_each(&mut visit);
}

macro_rules! copied {
    ($($id:ty),*) => {$(
        impl NodeIdType for $id {
            fn parts(&self) -> impl IdParts {
                *self
            }
        }
    )*};
}

copied!(i8, i16, i32, i64, u8, u16, u32, u64, NodeId, Uuid, &'static str);

macro_rules! borrowed {
    ($($text:ty),*) => {$(
        impl NodeIdType for $text {
            fn parts(&self) -> impl IdParts {
                &**self
            }
        }
    )*};
}

borrowed!(String, Box<str>, Arc<str>);

macro_rules! tuple {
    ($($part:ident $at:tt),*) => {
        impl<$($part: NodeIdType),*> NodeIdType for ($($part,)*) {
            fn parts(&self) -> impl IdParts {
                ($(&self.$at,)*)
            }
        }
    };
}

tuple!(A 0, B 1);
tuple!(A 0, B 1, C 2);
tuple!(A 0, B 1, C 2, D 3);
tuple!(A 0, B 1, C 2, D 3, E 4);
tuple!(A 0, B 1, C 2, D 3, E 4, F 5);

#[cfg(test)]
mod tests {
    use std::{collections::HashSet, net::Ipv4Addr};

    use super::*;

    #[derive(Clone)]
    struct DeviceId(Uuid);

    impl NodeIdType for DeviceId {
        fn parts(&self) -> impl IdParts {
            self.0
        }
    }

    #[derive(Clone)]
    struct Device {
        tenant: u8,
        id: DeviceId,
        address: Ipv4Addr,
    }

    impl NodeIdType for Device {
        fn parts(&self) -> impl IdParts {
            (self.tenant, &self.id, self.address.to_string())
        }
    }

    fn print(node: impl NodeIdType) -> i64 {
        Fingerprint::of_node(&node).get()
    }

    #[test]
    fn an_id_of_the_users_own_has_the_parts_that_it_names() {
        let uuid = Uuid::from_u128(7);
        let device = Device { tenant: 3, id: DeviceId(uuid), address: Ipv4Addr::LOCALHOST };

        let byte = Kind::Integer { min: 0, max: 255 };
        assert_eq!(kinds::<Device>(), [byte, Kind::Uuid, Kind::Text]);
        assert_eq!(parts(&device), [Id::Integer(3), Id::Uuid(uuid), Id::Text("127.0.0.1".into())]);
        assert_eq!(print(device), print((3, (uuid, "127.0.0.1"))));
    }

    #[test]
    fn wrapping_an_id_keeps_its_key() {
        let uuid = Uuid::from_u128(7);
        assert_eq!(print(DeviceId(uuid)), Fingerprint::of(&Id::Uuid(uuid)).get());
        assert_eq!(print(Arc::<str>::from("a")), Fingerprint::of(&Id::Text("a".into())).get());
        assert_eq!(print(NodeId::new(7)), 7);
    }

    #[test]
    fn composites_that_read_alike_have_different_keys() {
        let prints = [
            print("abc"),
            print(("ab", "c")),
            print(("a", "bc")),
            print(("abc", "")),
            print(("", "abc")),
            print(("abc", "", "")),
            print((1, 2)),
            print((2, 1)),
            print((0, 3)),
            print((1, 1)),
            print((2, 2)),
            print((1, "2")),
        ];
        assert_eq!(HashSet::from(prints).len(), prints.len());
    }

    #[test]
    fn the_keys_of_composites_never_change() {
        assert_eq!(print((7, "é")), 6_171_360_031_055_377_362);
    }
}
