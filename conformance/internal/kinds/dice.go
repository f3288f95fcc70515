package kinds

// Seeded random parts of objects: names, numbers, times and text.

import (
	"encoding/hex"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"time"
)

type dice struct{ *rand.Rand }

var words = strings.Fields(`access account admin agent alert analytics archive asset audit auth backend
	backup balance banner basket batch billing booking bridge broker bucket budget buffer build cache
	calendar campaign cart catalog channel chat checkout claim client cluster collector comment compliance
	connector consent console consumer content contract coupon crawler credit customer dashboard delivery
	device digest directory discount dispatch document domain driver edge email engine enrich event export
	feature feed filter finance fleet forecast fraud frontend gateway geo graph history identity image
	import index ingest insight inventory invoice journal keeper label ledger legacy limit listing loader
	locale loyalty mapper market media member merchant message metric mirror mobile model monitor notify
	offer onboard order origin parser partner payment payout pipeline planner platform policy portal
	preview pricing producer profile promo proxy publisher query queue quota ranking rating receipt
	recommend refund region registry relay render replica report request resolver retry review reward risk
	router runner sample scanner scheduler schema search segment sender session settle shard shipping
	signal socket stock storage stream supply support survey sync tariff tax template tenant ticket token
	tracker transfer translate upload usage vault vendor video wallet warehouse webhook worker workflow`)

func (d dice) pick(choices ...string) string { return choices[d.IntN(len(choices))] }
func (d dice) word() string                  { return d.pick(words...) }
func (d dice) chance(percent int) bool       { return d.IntN(100) < percent }
func (d dice) between(low, high int) int     { return low + d.IntN(high-low+1) }

// around is log-normal, as sizes are: most are near the median, and a few are many times it.
func (d dice) around(median, most int) int {
	return max(1, min(most, int(math.Round(float64(median)*math.Exp(d.NormFloat64())))))
}

// popular is below n, and low numbers come up far more often.
func (d dice) popular(n int) int { return int(math.Pow(float64(n+1), d.Float64())) - 1 }

// phrase joins from low to high words.
func (d dice) phrase(separator string, low, high int) string {
	return strings.Join(several(d.between(low, high), d.word), separator)
}

func (d dice) bytes(n int) []byte { return several(n, func() byte { return byte(d.Uint32()) }) }
func (d dice) hex(digits int) string {
	return hex.EncodeToString(d.bytes((digits + 1) / 2))[:digits]
}

func (d dice) uid() string {
	return strings.Join([]string{d.hex(8), d.hex(4), "4" + d.hex(3), "a" + d.hex(3), d.hex(12)}, "-")
}

// suffix is like the end of a generated name.
func (d dice) suffix(length int) string {
	const alphabet = "bcdfghjklmnpqrstvwxz2456789"
	return string(several(length, func() byte { return alphabet[d.IntN(len(alphabet))] }))
}

// name is different for each number.
func (d dice) name(number int) string { return fmt.Sprintf("%s-%x", d.phrase("-", 1, 3), number) }

const namespaces = 300

func (d dice) namespace() string { return namespaceName(d.popular(namespaces)) }

func namespaceName(number int) string {
	d := newDice("namespace", number)
	return fmt.Sprintf("%s-%s-%d", d.word(), d.pick("prod", "staging", "dev"), number)
}

func (d dice) version() string { return fmt.Sprintf("%d.%d.%d", d.IntN(5), d.IntN(40), d.IntN(20)) }
func (d dice) ip() string {
	return fmt.Sprintf("10.%d.%d.%d", d.IntN(64), d.IntN(256), d.between(1, 254))
}
func (d dice) host() string {
	return d.phrase("-", 1, 2) + "." + d.pick(d.namespace()+".svc.cluster.local", d.word()+".example.com")
}

func (d dice) repository() string {
	return d.pick("registry.example.com", "mirror.example.net/library", "images.eu-west-1.example.org") + "/" + d.word() + "/" + d.phrase("-", 1, 3)
}

func (d dice) image() string {
	return d.repository() + ":" + d.pick("v"+d.version(), d.hex(7), d.hex(40))
}

// moment is a time within that many days before a fixed one.
func (d dice) moment(days int) time.Time {
	return time.Date(2026, 6, 1, 0, 0, 0, 0, time.UTC).Add(-time.Duration(d.IntN(days*86400)) * time.Second)
}

// value is what a setting might be set to.
func (d dice) value() string {
	switch d.IntN(10) {
	case 0, 1:
		return d.pick("true", "false")
	case 2, 3:
		return fmt.Sprint(d.around(200, 100_000))
	case 4:
		return fmt.Sprint(d.around(30, 3600), d.pick("s", "ms", "m"))
	case 5:
		return "https://" + d.host() + "/" + d.phrase("/", 0, 3)
	case 6:
		return fmt.Sprint(d.host(), ":", d.pick("5432", "6379", "9092", "8080", "443"))
	case 7:
		return d.pick(d.uid(), d.hex(16), d.ip(), d.version())
	}
	return d.phrase(d.pick("-", "_", ",", "."), 1, 3)
}

func (d dice) variable() string { return strings.ToUpper(d.phrase("_", 2, 4)) }

func several[T any](n int, next func() T) []T {
	all := make([]T, n)
	for i := range all {
		all[i] = next()
	}
	return all
}
