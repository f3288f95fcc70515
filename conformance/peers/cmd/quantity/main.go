// Command quantity says what apimachinery makes of quantities, for tests/oracle to compare.
//
// Each line of input is a JSON array of texts. Each line of output has a string for each: "invalid",
// or its value, its milli-value, how it compares with the last valid one, and its float.
package main

import (
	"encoding/json"
	"fmt"
	"io"
	"log"
	"os"

	"k8s.io/apimachinery/pkg/api/resource"
)

func main() {
	decoder, encoder := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	for {
		var texts []string
		if err := decoder.Decode(&texts); err == io.EOF {
			return
		} else if err != nil {
			log.Fatal(err)
		}
		var last resource.Quantity
		for at, text := range texts {
			q, err := resource.ParseQuantity(text)
			if err != nil {
				texts[at] = "invalid"
				continue
			}
			value, milli, float := q.Value(), q.MilliValue(), q.AsApproximateFloat64()
			order := []string{"Less", "Equal", "Greater"}[q.Cmp(last)+1]
			texts[at] = fmt.Sprintf("%d %d %s %g", value, milli, order, float)
			last = q
		}
		if err := encoder.Encode(texts); err != nil {
			log.Fatal(err)
		}
	}
}
