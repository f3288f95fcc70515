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
    following: "docs/following.md",
    informers: "docs/informers.md",
    metrics: "docs/metrics.md",
    migrating: "docs/migrating.md",
    parts: "docs/parts.md",
    scopes: "docs/scopes.md",
    sharding: "docs/sharding.md",
    exploring: "docs/exploring.md",
    testing: "docs/testing.md",
    trust: "docs/trust.md",
    webhooks: "docs/webhooks.md",
}
