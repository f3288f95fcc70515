//! Makes doctests of the Rust snippets in the README and the manual.

macro_rules! pages {
    ($($name:ident: $path:literal,)*) => {$(
        #[doc = include_str!(concat!("../../", $path))]
        mod $name {}
    )*};
}

pages! {
    readme: "README.md",
    connecting: "docs/connecting.md",
    controllers: "docs/controllers.md",
    informers: "docs/informers.md",
    metrics: "docs/metrics.md",
    migrating: "docs/migrating.md",
    parts: "docs/parts.md",
    sharding: "docs/sharding.md",
    exploring: "docs/exploring.md",
    testing: "docs/testing.md",
    webhooks: "docs/webhooks.md",
}
