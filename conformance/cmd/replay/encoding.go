package main

// What goes around an encoded object in a list or a watch.

import (
	"encoding/binary"
	"encoding/json"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// message is any generated Kubernetes type.
type message interface{ Marshal() ([]byte, error) }

// The functions append what goes before an object of the given length.
type encoding struct {
	name, listType, watchType string
	// marshal gives an object without its kind and apiVersion, as a list holds it.
	marshal func(message) ([]byte, error)
	// skip is how many of those bytes the opening of an event stands in for.
	skip      int
	openEvent func(out []byte, eventType, kind string, length int) []byte
	openList  func(out []byte, metadata []byte, lengths []int) []byte
	openItem  func(out []byte, first bool, length int) []byte

	closeEvent, closeList string
}

var jsonEncoding = &encoding{
	name:      "json",
	listType:  "application/json",
	watchType: "application/json",
	marshal:   func(object message) ([]byte, error) { return json.Marshal(object) },
	skip:      len("{"),
	openEvent: func(out []byte, eventType, kind string, _ int) []byte {
		return fmt.Appendf(out, `{"type":"%s","object":{"kind":"%s","apiVersion":"v1",`, eventType, kind)
	},
	closeEvent: "}\n",
	openList: func(out []byte, metadata []byte, _ []int) []byte {
		return fmt.Appendf(out, `{"kind":"PodList","apiVersion":"v1","metadata":%s,"items":[`, metadata)
	},
	openItem: func(out []byte, first bool, _ int) []byte {
		if first {
			return out
		}
		return append(out, ',')
	},
	closeList: "]}\n",
}

var protobufEncoding = &encoding{
	name:      "protobuf",
	listType:  "application/vnd.kubernetes.protobuf",
	watchType: "application/vnd.kubernetes.protobuf;stream=watch",
	marshal:   message.Marshal,
	openEvent: func(out []byte, eventType, kind string, length int) []byte {
		envelope := openEnvelope(nil, kind, length)
		rest := length + len(closeEnvelope)
		extension := append(openField(nil, 1, len(envelope)+rest), envelope...)
		event := append(openField(appendField(nil, 1, eventType), 2, len(extension)+rest), extension...)
		return append(binary.BigEndian.AppendUint32(out, uint32(len(event)+rest)), event...)
	},
	closeEvent: closeEnvelope,
	openList: func(out []byte, metadata []byte, lengths []int) []byte {
		head := appendField(nil, 1, string(metadata))
		total := len(head)
		for _, length := range lengths {
			total += len(openField(nil, 2, length)) + length
		}
		return append(openEnvelope(out, "PodList", total), head...)
	},
	openItem:  func(out []byte, _ bool, length int) []byte { return openField(out, 2, length) },
	closeList: closeEnvelope,
}

// closeEnvelope is the empty contentEncoding and contentType.
const closeEnvelope = "\x1a\x00\x22\x00"

func openEnvelope(out []byte, kind string, length int) []byte {
	typeMeta := appendField(appendField(nil, 1, "v1"), 2, kind)
	return openField(appendField(append(out, "k8s\x00"...), 1, string(typeMeta)), 2, length)
}

func openField(out []byte, number byte, length int) []byte {
	return binary.AppendUvarint(append(out, number<<3|2), uint64(length))
}

func appendField(out []byte, number byte, value string) []byte {
	return append(openField(out, number, len(value)), value...)
}

var expired = &metav1.Status{
	Status: metav1.StatusFailure, Code: 410, Reason: metav1.StatusReasonExpired, Message: "too old resource version",
}
