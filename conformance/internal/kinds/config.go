package kinds

// ConfigMaps of several sorts of text, and Secrets of random bytes.

import (
	"fmt"
	"strings"
)

func configMap(d dice, number int) Object {
	data := fields{}
	switch sort := d.IntN(100); {
	case sort < 35:
		for range d.around(8, 100) {
			data[d.variable()] = d.value()
		}
	case sort < 60:
		for range d.around(1, 4) {
			data[d.pick("config", "application", d.word())+".yaml"] = d.yaml(0, d.around(5, 40))
		}
	case sort < 72:
		data[d.word()+".properties"] = lines(d.around(25, 400), d.property)
	case sort < 82:
		data["nginx.conf"] = d.nginx()
	case sort < 90:
		data[d.word()+".sh"] = "#!/bin/sh\nset -eu\n\n" + lines(d.around(10, 150), d.shell)
	case sort < 97:
		data["rules.yaml"] = "groups:\n- name: " + d.word() + "\n  rules:\n" + lines(d.around(5, 60), d.alert)
	default:
		data[d.phrase("-", 1, 2)+".json"] = d.dashboard()
	}
	return d.deployed("v1", "ConfigMap", d.namespace(), d.name(number), fields{"data": data})
}

// secret has values of every size from a password's to a keystore's.
func secret(d dice, number int) Object {
	data := fields{}
	for range d.around(2, 8) {
		data[d.phrase("-", 1, 2)] = d.bytes(d.around([]int{32, 1500}[d.IntN(2)], 20_000))
	}
	return d.deployed("v1", "Secret", d.namespace(), d.name(number), fields{"type": "Opaque", "data": data})
}

func lines(n int, next func() string) string { return strings.Join(several(n, next), "\n") + "\n" }

func (d dice) sentence() string {
	return strings.Join(several(d.between(2, 5), func() string {
		return d.pick("the", "each", "for", "when", "of", "is not", "must", "to", "with") + " " + d.phrase(" ", 1, 2)
	}), " ")
}

func (d dice) yaml(depth, keys int) string {
	indent := strings.Repeat("  ", depth)
	return strings.Join(several(keys, func() string {
		key := indent + d.phrase("_", 1, 2) + ":"
		if d.chance(10) {
			key = indent + "# " + d.sentence() + "\n" + key
		}
		switch {
		case d.chance(70 - 25*depth):
			return key + "\n" + d.yaml(depth+1, d.between(1, 5))
		case d.chance(15):
			return key + "\n" + lines(d.between(1, 5), func() string { return indent + "  - " + d.value() })
		}
		return key + " " + d.value() + "\n"
	}), "")
}

func (d dice) property() string {
	if d.chance(12) {
		return "\n# " + d.sentence()
	}
	return d.pick("spring", "server", "kafka", "logging.level", "app") + "." + d.phrase(".", 1, 3) + "=" + d.value()
}

func (d dice) nginx() string {
	locations := lines(d.around(4, 60), func() string {
		text := fmt.Sprintf("    location /%s {\n      proxy_pass http://%s:%d;\n", d.phrase("/", 1, 3), d.host(), d.between(3000, 9999))
		for _, directive := range []string{
			"proxy_set_header Host $host",
			"proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for",
			fmt.Sprintf("proxy_read_timeout %ds", d.around(60, 3600)),
			fmt.Sprintf("client_max_body_size %dm", d.around(8, 500)),
			fmt.Sprintf("add_header X-%s %q", d.word(), d.value()),
		} {
			if d.chance(50) {
				text += "      " + directive + ";\n"
			}
		}
		return text + "    }"
	})
	return fmt.Sprintf("worker_processes auto;\nevents {\n  worker_connections %d;\n}\nhttp {\n  server {\n    listen 8080;\n    server_name %s;\n%s  }\n}\n",
		1024*d.between(1, 8), d.host(), locations)
}

func (d dice) shell() string {
	variable := d.variable()
	return d.pick(
		"# "+d.sentence(),
		fmt.Sprintf(`export %s="${%[1]s:-%s}"`, variable, d.value()),
		fmt.Sprintf("if [ -z \"$%s\" ]; then\n  echo %q >&2\n  exit 1\nfi", variable, d.sentence()),
		fmt.Sprintf("until nc -z %s %d; do\n  sleep %d\ndone", d.host(), d.between(3000, 9999), d.between(1, 9)),
		fmt.Sprintf("/usr/local/bin/%s %s --%s=%s", d.word(), d.word(), d.phrase("-", 1, 2), d.value()),
	)
}

func (d dice) query() string {
	return fmt.Sprintf("%s by (%s) (rate(%s_total{namespace=%q, job=%q}[%dm]))",
		d.pick("sum", "max", "avg"), d.phrase(", ", 1, 2), d.phrase("_", 2, 4), d.namespace(), d.word(), d.around(5, 60))
}

func (d dice) alert() string {
	return fmt.Sprintf("  - alert: %s\n    expr: %s > %d\n    for: %dm\n    labels:\n      severity: %s\n    annotations:\n      summary: %s\n      runbook_url: https://%s/%s",
		d.phrase("_", 2, 4), d.query(), d.around(10, 9999), d.around(10, 120), d.pick("warning", "critical", "info"), d.sentence(), d.host(), d.phrase("-", 2, 3))
}

// dashboard is like Grafana's, which are the largest ConfigMaps of many clusters.
func (d dice) dashboard() string {
	source := fields{"type": "prometheus", "uid": d.hex(14)}
	panels := several(d.around(10, 60), func() fields {
		return fields{
			"id": d.IntN(500), "title": d.phrase(" ", 2, 4), "description": d.sentence(), "datasource": source,
			"type":    d.pick("timeseries", "stat", "gauge", "table"),
			"gridPos": fields{"h": d.between(4, 10), "w": 6 * d.between(1, 4), "x": 6 * d.IntN(4), "y": d.IntN(200)},
			"fieldConfig": fields{"overrides": list{}, "defaults": fields{
				"unit":  d.pick("s", "bytes", "percent", "reqps"),
				"color": fields{"mode": d.pick("palette-classic", "thresholds")},
				"thresholds": fields{"mode": "absolute", "steps": list{
					fields{"color": "green", "value": nil}, fields{"color": "red", "value": d.around(80, 9999)},
				}},
			}},
			"targets": several(d.around(1, 4), func() fields {
				return fields{"expr": d.query(), "legendFormat": "{{" + d.word() + "}}", "refId": d.pick("A", "B", "C", "D")}
			}),
		}
	})
	return toJSON(fields{"uid": d.hex(14), "title": d.phrase(" ", 1, 3), "schemaVersion": 39, "panels": panels}, "  ")
}
