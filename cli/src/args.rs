//! The command line: every subcommand's flags, with the help text that clap makes of their comments.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Arg, ArgAction, Parser, Subcommand, ValueEnum};
use clap_complete::Shell;
use kinformer::sharding::{ShardField, ShardSelector};
use kinformer::watch::{Decoder, FieldSelector, LabelSelector};

use crate::{Result, help};

/// Watches Kubernetes resources, ranks what churns, and measures what a cache would cost.
#[derive(Parser)]
#[command(name = "kinformer", version, after_long_help = help::COMMAND)]
pub(crate) struct Args {
    #[command(subcommand)]
    pub(crate) command: Command,
    /// Log how each request ends, to stderr
    ///
    /// Beside the live table of `top`, redirect stderr to get the log.
    #[arg(short, long, global = true)]
    pub(crate) verbose: bool,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Print a line for each object, and then for each change
    #[command(after_long_help = help::WATCH)]
    Watch(Watch),
    /// Rank what changes most, with its fields and who writes them
    ///
    /// Without RESOURCES it watches all that you may list and watch, except Leases and Events.
    #[command(after_long_help = help::TOP)]
    Top(Top),
    /// Measure what resources take on the wire, and in a cache
    ///
    /// Without RESOURCES it measures all that you may list.
    #[command(after_long_help = help::SIZE)]
    Size(Size),
    /// Show how objects fall over equal shards, and print balanced selectors, or draw a shard group
    #[command(after_long_help = help::SHARDS)]
    Shards(Shards),
    /// Print a completion script for a shell
    #[command(after_long_help = help::COMPLETIONS)]
    Completions {
        /// The shell that will read it
        shell: Shell,
    },
}

#[derive(clap::Args)]
#[command(mut_arg("resources", |arg| arg.required(true)))]
pub(crate) struct Watch {
    #[command(flatten)]
    pub(crate) target: Target,
    #[command(flatten)]
    pub(crate) namespaces: Namespaces,
    /// Keep shard I of N by uid, counting from 0
    #[arg(long, value_name = "I/N", value_parser = parse_shard)]
    pub(crate) shard: Option<ShardSelector>,
    /// Keep the shard that a shardRange(...) expression selects
    #[arg(long, value_name = "EXPR", conflicts_with = "shard")]
    pub(crate) shard_selector: Option<ShardSelector>,
    /// The form of each line
    #[arg(short, long, value_enum, default_value_t = LineFormat::Text)]
    pub(crate) output: LineFormat,
    /// Exit after the first list
    ///
    /// It fails if that is late, is refused again and again, or has an unreadable object.
    #[arg(long)]
    pub(crate) once: bool,
    /// Print only changes, and not the first list
    #[arg(long, conflicts_with = "once")]
    pub(crate) watch_only: bool,
    /// Compare the cache with a fresh list this often, and repair it
    ///
    /// Repairs print as ordinary lines, with a warning on stderr.
    #[arg(long, value_name = "PERIOD", value_parser = parse_duration, conflicts_with = "once")]
    pub(crate) audit: Option<Duration>,
}

#[derive(clap::Args)]
pub(crate) struct Top {
    #[command(flatten)]
    pub(crate) target: Target,
    #[command(flatten)]
    pub(crate) namespaces: Namespaces,
    /// Count for this long after the first lists, and print a report in place of the live table
    #[arg(long, value_parser = parse_duration)]
    pub(crate) duration: Option<Duration>,
    /// The form of the report
    #[arg(short, long, value_enum, default_value_t = Format::Text)]
    pub(crate) output: Format,
}

#[derive(clap::Args)]
pub(crate) struct Size {
    #[command(flatten)]
    pub(crate) target: Target,
    #[command(flatten)]
    pub(crate) namespaces: Namespaces,
    /// The form of the report
    #[arg(short, long, value_enum, default_value_t = Format::Text)]
    pub(crate) output: Format,
}

#[derive(clap::Args)]
#[command(mut_arg("resources", one_resource))]
pub(crate) struct Shards {
    #[command(flatten)]
    pub(crate) target: Target,
    /// Count every namespace, which is the default
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    all_namespaces: bool,
    /// The number of shards
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1024))]
    #[arg(required_unless_present = "group")]
    pub(crate) count: Option<u32>,
    /// The field to shard by
    #[arg(long, value_enum, default_value_t = By::Uid)]
    pub(crate) by: By,
    /// Draw which replica of this shard group holds what, and any gap. -n is where its Leases are
    #[arg(long, value_name = "NAME")]
    #[arg(conflicts_with_all = ["resources", "count", "by", "all_namespaces", "selector", "field_selector"])]
    pub(crate) group: Option<String>,
}

/// The alternatives to `--namespace`.
#[derive(clap::Args)]
pub(crate) struct Namespaces {
    /// Watch every namespace, not only the context's
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    pub(crate) all_namespaces: bool,
    /// Watch the namespaces whose labels match, as they come and go
    ///
    /// Each has its own watch of each resource.
    #[arg(long, value_name = "SELECTOR", conflicts_with_all = ["namespace", "all_namespaces"])]
    pub(crate) namespace_selector: Option<LabelSelector>,
}

/// Which objects, in which cluster.
#[derive(Clone, clap::Args)]
pub(crate) struct Target {
    /// Resources as kubectl names them: pods, cm, deployments.apps, pods,deploy, deploy/web, all
    ///
    /// Words that are apart are all resources: an object's name needs the /.
    #[arg(value_delimiter = ',')]
    pub(crate) resources: Vec<String>,
    /// Only this namespace
    #[arg(short, long, value_name = "NS")]
    pub(crate) namespace: Option<String>,
    /// A label selector, such as 'app=web,tier in (a,b)'
    #[arg(short = 'l', long, value_name = "SELECTOR")]
    pub(crate) selector: Option<LabelSelector>,
    /// A field selector, such as spec.nodeName=node-1
    #[arg(long, value_name = "SELECTOR")]
    pub(crate) field_selector: Option<FieldSelector>,
    /// The kubeconfig file, in place of $KUBECONFIG or ~/.kube/config
    #[arg(long, value_name = "FILE")]
    pub(crate) kubeconfig: Option<PathBuf>,
    /// The kubeconfig context, in place of the current one
    #[arg(long)]
    pub(crate) context: Option<String>,
    /// The file that says which exec plugins may run, in place of $KUBERC or ~/.kube/kuberc
    ///
    /// A file that cannot be understood allows no plugin. KUBERC=off turns the check off.
    #[arg(long, value_name = "FILE")]
    pub(crate) kuberc: Option<PathBuf>,
    /// Act as this user or service account
    #[arg(long = "as", value_name = "USER")]
    pub(crate) as_user: Option<String>,
    /// Act as a member of this group too. It can be repeated
    #[arg(long, value_name = "GROUP", requires = "as_user")]
    pub(crate) as_group: Vec<String>,
    /// Use a built-in API server with changing objects, on loopback, in place of a cluster
    ///
    /// `top` and `size` take all its namespaces.
    #[arg(long, conflicts_with_all = ["kubeconfig", "context"])]
    pub(crate) demo: bool,
    /// How long discovery may take, with the first list for `watch --once` and `shards`. For `top`
    /// and `size`, also how long a first list may stall
    ///
    /// Signing in through an exec plugin does not count.
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = parse_duration)]
    pub(crate) timeout: Duration,
    /// The largest object to accept
    #[arg(long, value_name = "BYTES", default_value_t = Decoder::DEFAULT_MAX_OBJECT_SIZE)]
    pub(crate) max_object_size: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum LineFormat {
    /// For people
    Text,
    /// One JSON object a line
    Json,
    /// For people, with the writer and every changed path in full
    Wide,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum Format {
    /// For people
    Text,
    /// For programs
    Json,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum By {
    Uid,
    Namespace,
}

fn one_resource(arg: Arg) -> Arg {
    arg.required_unless_present("group")
        .action(ArgAction::Set)
        .num_args(1)
        .value_name("RESOURCE")
        .help("A resource as kubectl names it: pods, cm, deployments.apps")
        .long_help(None)
}

fn parse_shard(text: &str) -> Result<ShardSelector, String> {
    let numbers = text.split_once('/');
    let (index, count) = numbers
        .and_then(|(index, count)| Some((index.parse().ok()?, count.parse().ok()?)))
        .ok_or("expected I/N, such as 0/4")?;
    ShardSelector::nth(ShardField::Uid, index, count).map_err(|error| error.to_string())
}

fn parse_duration(text: &str) -> Result<Duration, String> {
    let duration = text.parse::<jiff::SignedDuration>().ok();
    (duration.and_then(|duration| duration.try_into().ok()))
        .filter(|duration: &Duration| !duration.is_zero())
        .ok_or_else(|| "expected a positive duration, such as 500ms, 30s or 2m".into())
}
