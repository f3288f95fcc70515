//! What `--help` prints below the flags. clap does not wrap it, so each line fits 80 columns.

pub(crate) const COMMAND: &str = "\
It finds a cluster as kubectl does, and only reads. With --demo it needs no
cluster. Progress and errors go to stderr.

Exit codes:
  0    It finished, its reader went, or Ctrl-C ended `top` or a `watch`
       without --once
  1    It failed, and the cause is on stderr
  2    The flags are wrong
  130  Ctrl-C ended `size` or `shards`, or came while the output was blocked";

pub(crate) const WATCH: &str = "\
It retries for as long as it runs, and prints a summary at Ctrl-C. The text
forms show the phase and name the fields that changed, never other values.
JSON has whole objects, Secrets' data included.

A slow reader slows the watch down. After a gap that the server cannot replay,
it lists again, prints only the net effect, and says `relisted` on stderr.

Examples:
  kinformer watch deployments.apps -n shop -l app=web
  kinformer watch pods,deploy -A --demo --watch-only -o wide";

pub(crate) const TOP: &str = "\
The live table ranks by the changes of the last minute. A change is one watch
event, and its bytes are the object's size on the wire. With --duration or
-o json, or without a terminal, it prints one report instead.

It shows paths and field managers, never values. Secrets are watched as
metadata only, so their bytes show as ?, and a sum that lacks them has > before
it. Creates and deletes count under the object's owner or its generateName.

Keys:
  1 to 5, Tab, Left, Right   Group by object, resource, namespace, field
                             manager or field
  6                          Problems: what the counts leave out
  Up, Down, j, k, PgUp,      Select or scroll
  PgDn, Home, End
  Enter, Esc                 Open a group's objects, or an object's paths with
                             their writers; go back
  s                          Sort by changes or by bytes
  p, Space                   Freeze the screen, while the counting goes on
  q, Ctrl-C                  Quit

Marks:
  flips   A field has gone back to one of its last four values three times,
          with no pause of 15 minutes
  FIGHT   Three of those flips followed a write by another field manager
  no-op   At least half of the writes changed only resourceVersion, generation,
          managedFields or the times in conditions

The writer is read off managedFields. A delete leaves no trace there, nor
usually does the removal of a field, so those count under (unknown).

Examples:
  kinformer top -A
  kinformer top pods,deploy -n shop
  kinformer top -A --duration 10s -o json";

pub(crate) const SIZE: &str = "\
It lists each resource once. It reads Secrets whole in order to weigh them, and
shows only their names and sizes.

Columns:
  WIRE            The bytes that an informer gets, without gzip
  MANAGEDFIELDS   The part of those that is managedFields
  DECODED         An estimate of the heap of a cache of whole objects
  PACKED          The heap of a packed cache
  METADATA        The heap of a cache of metadata";

pub(crate) const SHARDS: &str = "\
With --count it reads metadata only, of all namespaces by default.

With --group it needs the right to list the group's Leases. A replica is
joining, serving, receiving, giving, leaving, unfit, expired or retired. SEEN
and `expired` compare the time in its Lease with your own clock. A GAP also
shows for a moment in a planned hand-over, and for a group scaled to zero.

Examples:
  kinformer shards pods --count 4 --by namespace
  kinformer shards --group website -n operators";

pub(crate) const COMPLETIONS: &str = "\
The script does not ask a cluster, so it does not complete resources.

Examples:
  source <(kinformer completions bash)
  kinformer completions fish > ~/.config/fish/completions/kinformer.fish";
