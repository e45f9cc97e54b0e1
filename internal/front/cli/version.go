package cli

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

// versions is what `version --json` prints.
type versions struct {
	Glassroom string `json:"glassroom"`
	GVisor    string `json:"gvisor"`
	Wazero    string `json:"wazero"`
	Go        string `json:"go"`
	Platform  string `json:"platform"`
}

// builtVersions reads what Go noted in the binary. Glassroom's own comes from its git tag or commit.
func builtVersions() versions {
	noted := map[string]string{}
	if info, ok := debug.ReadBuildInfo(); ok {
		noted[""] = info.Main.Version
		for _, module := range info.Deps {
			noted[module.Path] = module.Version
			// A folder in a module's place, as gVisor is on arm64, has no version of its own.
			if module.Replace != nil && module.Replace.Version != "(devel)" {
				noted[module.Path] = module.Replace.Version
			}
		}
	}
	of := func(module string) string { return cmp.Or(noted[module], "unknown") }
	return versions{of(""), of("gvisor.dev/gvisor"), of("github.com/tetratelabs/wazero"), runtime.Version(),
		runtime.GOOS + "/" + runtime.GOARCH}
}

func versionCommand() *cobra.Command {
	return withJSON("print JSON", &cobra.Command{
		Use:   "version",
		Short: "Print the versions of Glassroom, and of the gVisor and wazero inside it",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			v := builtVersions()
			return printResult(cmd, v, fmt.Sprintf("glassroom %s\ngvisor    %s\nwazero    %s\ngo        %s %s\n",
				v.Glassroom, v.GVisor, v.Wazero, v.Go, v.Platform))
		},
	})
}
