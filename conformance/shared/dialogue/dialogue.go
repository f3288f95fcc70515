// Package dialogue answers the Rust program that runs a benchmark's Go program.
package dialogue

import (
	"bufio"
	"encoding/json"
	"os"
	"strings"
)

// Serve prints a line to say that the program is ready, and goes on as Answer does.
func Serve(answer func(verb string, arguments []string) (any, error)) error {
	if err := json.NewEncoder(os.Stdout).Encode(nil); err != nil {
		return err
	}
	return Answer(answer)
}

// Answer answers each line of standard input, split into words, with a line of JSON, until that
// input closes or an answer fails.
func Answer(answer func(verb string, arguments []string) (any, error)) error {
	output := json.NewEncoder(os.Stdout)
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		words := strings.Split(input.Text(), " ")
		reply, err := answer(words[0], words[1:])
		if err != nil {
			return err
		}
		if err := output.Encode(reply); err != nil {
			return err
		}
	}
	return nil
}
