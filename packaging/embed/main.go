// Command embed packs the helpers that packaging/build has built, and prints an
// overlay with which `go build` finds them in internal/helper/packed.
package main

import (
	"encoding/json"
	"log"
	"os"
	"path/filepath"

	"github.com/glassroom-sandbox/glassroom/internal/base/atomicfile"
	"github.com/glassroom-sandbox/glassroom/internal/helper/pack"
)

func main() {
	overlay := struct{ Replace map[string]string }{map[string]string{}}
	for _, program := range os.Args[1:] {
		packed, err := packOne(program)
		if err != nil {
			log.Fatal(err)
		}
		overlay.Replace["internal/helper/packed/"+filepath.Base(packed)] = packed
	}
	if err := json.NewEncoder(os.Stdout).Encode(overlay); err != nil {
		log.Fatal(err)
	}
}

// packOne keeps the packed file beside the program, for as long as that is unchanged.
func packOne(program string) (string, error) {
	content, err := os.ReadFile(program)
	if err != nil {
		return "", err
	}
	packed := pack.Name(program, content)
	if _, err := os.Stat(packed); err == nil {
		return packed, nil
	}
	older, _ := filepath.Glob(program + ".*.zst")
	for _, file := range older {
		_ = os.Remove(file) // it only takes room
	}
	if content, err = pack.Compress(content); err != nil {
		return "", err
	}
	return packed, atomicfile.Options{NoSync: true}.Write(packed, content)
}
