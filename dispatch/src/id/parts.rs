//! What an id is made of.

use std::borrow::Cow;

use uuid::Uuid;

use crate::{NodeId, NodeIdType};

/// What [`NodeIdType::parts`] may return. It is sealed.
///
/// - an integer, a [`Uuid`], a `&str` or a `String`
/// - a reference to any [`NodeIdType`]
/// - a tuple of two to six of these
#[expect(private_bounds, reason = "it seals the trait")]
#[diagnostic::on_unimplemented(
    note = "a part is an integer, a `Uuid`, text, or a reference to another `NodeIdType`"
)]
pub trait IdParts: Parts {}

pub(crate) trait Parts {
    fn kinds(kinds: &mut Vec<Kind>);

    fn for_each<'a>(self, visit: &mut impl FnMut(Id<'a>))
    where
        Self: 'a;
}

/// The type that `parts` returns has no name, so it is taken from the function's signature.
pub(super) fn kinds_returned_by<'a, Node: 'a, P: IdParts>(
    _parts: fn(&'a Node) -> P,
    kinds: &mut Vec<Kind>,
) {
    P::kinds(kinds);
}

/// The type of one part.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Integer { min: i128, max: i128 },
    Uuid,
    Text,
}

#[cfg(any(feature = "sqlite", feature = "postgres", feature = "mysql"))]
impl Kind {
    pub(crate) fn any_id(self) -> Id<'static> {
        match self {
            Self::Integer { .. } => Id::Integer(0),
            Self::Uuid => Id::Uuid(Uuid::nil()),
            Self::Text => Id::Text("".into()),
        }
    }

    pub(crate) fn plural(self) -> &'static str {
        match self {
            Self::Integer { .. } => "integers",
            Self::Uuid => "UUIDs",
            Self::Text => "strings",
        }
    }
}

/// One part of a node's id, whichever type it came in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Id<'a> {
    Integer(i128),
    Uuid(Uuid),
    Text(Cow<'a, str>),
}

macro_rules! single {
    ($part:ty, $kind:expr, $id:expr) => {
        impl IdParts for $part {}

        impl Parts for $part {
            fn kinds(kinds: &mut Vec<Kind>) {
                kinds.push($kind);
            }

            fn for_each<'a>(self, visit: &mut impl FnMut(Id<'a>))
            where
                Self: 'a,
            {
                visit($id(self));
            }
        }
    };
}

macro_rules! integers {
    ($($integer:ty),*) => {$(
        single!(
            $integer,
            Kind::Integer { min: Self::MIN.into(), max: Self::MAX.into() },
            |integer| Id::Integer(i128::from(integer))
        );
    )*};
}

integers!(i8, i16, i32, i64, u8, u16, u32, u64);
single!(NodeId, Kind::Integer { min: i64::MIN.into(), max: i64::MAX.into() }, |node: NodeId| {
    Id::Integer(node.get().into())
});
single!(Uuid, Kind::Uuid, Id::Uuid);
single!(&str, Kind::Text, |text| Id::Text(Cow::Borrowed(text)));
single!(String, Kind::Text, |text| Id::Text(Cow::Owned(text)));

impl<Node: NodeIdType> IdParts for &Node {}

impl<Node: NodeIdType> Parts for &Node {
    fn kinds(kinds: &mut Vec<Kind>) {
        kinds_returned_by(Node::parts, kinds);
    }

    fn for_each<'a>(self, visit: &mut impl FnMut(Id<'a>))
    where
        Self: 'a,
    {
        Node::parts(self).for_each(visit);
    }
}

macro_rules! tuple {
    ($($part:ident $at:tt),*) => {
        impl<$($part: IdParts),*> IdParts for ($($part,)*) {}

        impl<$($part: Parts),*> Parts for ($($part,)*) {
            fn kinds(kinds: &mut Vec<Kind>) {
                $($part::kinds(kinds);)*
            }

            fn for_each<'a>(self, visit: &mut impl FnMut(Id<'a>))
            where
                Self: 'a,
            {
                $(self.$at.for_each(visit);)*
            }
        }
    };
}

tuple!(A 0, B 1);
tuple!(A 0, B 1, C 2);
tuple!(A 0, B 1, C 2, D 3);
tuple!(A 0, B 1, C 2, D 3, E 4);
tuple!(A 0, B 1, C 2, D 3, E 4, F 5);
