/// Defines tests that each pass only if a suite's case fails on a subject, with this message.
macro_rules! caught {
    ($run:path; $($(#[$attribute:meta])* $name:ident: $subject:expr => $case:ident, $message:literal;)+) => {
        $(
            #[test]
            #[should_panic(expected = $message)]
            $(#[$attribute])*
            fn $name() {
                $run(stringify!($case), async { $subject });
            }
        )+
    };
}

pub(crate) use caught;
