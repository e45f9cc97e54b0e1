// Command generate does what protoc and protoc-gen-go would do with daemon.proto,
// so that only Go is needed. `go generate` runs it, on a developer's machine.
package main

import (
	"bytes"
	"context"
	"log"
	"os"
	"path/filepath"
	"regexp"

	"github.com/bufbuild/protocompile"
	gengo "google.golang.org/protobuf/cmd/protoc-gen-go/internal_gengo"
	"google.golang.org/protobuf/compiler/protogen"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/types/pluginpb"
)

func main() {
	const source = "daemon.proto"
	compiler := protocompile.Compiler{
		Resolver: protocompile.WithStandardImports(&protocompile.SourceResolver{}), SourceInfoMode: protocompile.SourceInfoStandard,
	}
	request := &pluginpb.CodeGeneratorRequest{FileToGenerate: []string{source}}
	files := must(compiler.Compile(context.Background(), "google/protobuf/empty.proto", "google/protobuf/timestamp.proto", source))
	for _, file := range files {
		request.ProtoFile = append(request.ProtoFile, protodesc.ToFileDescriptorProto(file))
	}
	plugin := must(protogen.Options{}.New(request))
	code := must(gengo.GenerateFile(plugin, plugin.FilesByPath[source]).Content())
	if err := os.WriteFile("daemon.pb.go", dropUnused(code), 0o644); err != nil {
		log.Fatal(err)
	}
}

// optionalMethod matches a getter or a deprecated method, and captures its name.
var optionalMethod = regexp.MustCompile(
	`(?s)\n(?:// Deprecated:[^\n]*\nfunc \(\*?\w+\) |func \(x \*\w+\) )(Get\w+|\w*Descriptor)\(.*?\n}\n`)

// dropUnused leaves out those that the daemon does not call, which are a quarter of the code.
func dropUnused(code []byte) []byte {
	var daemon []byte
	for _, name := range must(filepath.Glob("../*.go")) {
		daemon = append(daemon, must(os.ReadFile(name))...)
	}
	return optionalMethod.ReplaceAllFunc(code, func(method []byte) []byte {
		if bytes.Contains(daemon, optionalMethod.ReplaceAll(method, []byte(".$1("))) {
			return method
		}
		return nil
	})
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
