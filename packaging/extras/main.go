// Command extras writes what is shipped beside the binary and follows from its
// source: completions, man pages and the AppArmor profile. It runs on the host.
package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"

	"github.com/glassroom-sandbox/glassroom/internal/front/cli"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/jail"
)

func main() {
	err := errors.New("usage: extras FOLDER, which stands for /usr/share")
	if len(os.Args) == 2 {
		err = write(os.Args[1])
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "extras:", err)
		os.Exit(1)
	}
}

func write(share string) error {
	at := func(name string) string {
		path := filepath.Join(share, name)
		_ = os.MkdirAll(filepath.Dir(path), 0o755) // the write reports it
		return path
	}
	root := cli.Root()
	root.DisableAutoGenTag = true
	if err := errors.Join(
		root.GenBashCompletionFileV2(at("bash-completion/completions/glassroom"), true),
		root.GenZshCompletionFile(at("zsh/vendor-completions/_glassroom")),
		root.GenFishCompletionFile(at("fish/vendor_completions.d/glassroom.fish"), true),
		os.WriteFile(at("glassroom/apparmor"), []byte(jail.AppArmorProfile("/usr/bin/glassroom")), 0o644),
	); err != nil {
		return err
	}
	keepLiteral(root)
	return doc.GenManTree(root, &doc.GenManHeader{Section: "1", Source: "Glassroom", Manual: "Glassroom"}, filepath.Dir(at("man/man1/page")))
}

// keepLiteral escapes the help texts, which reach a man page by way of Markdown.
func keepLiteral(cmd *cobra.Command) {
	cmd.Long = strings.NewReplacer("*", `\*`, "<", `\<`, "_", `\_`).Replace(cmd.Long)
	for _, below := range cmd.Commands() {
		keepLiteral(below)
	}
}
