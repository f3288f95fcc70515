//! Makes doctests of the Rust snippets in the README and the manual.

macro_rules! pages {
    ($($name:ident: $path:literal,)*) => {$(
        #[doc = include_str!(concat!("../../", $path))]
        mod $name {}
    )*};
}

pages! {
    readme: "README.md",
    controllers: "docs/controllers.md",
    informers: "docs/informers.md",
    sharding: "docs/sharding.md",
    testing: "docs/testing.md",
}
