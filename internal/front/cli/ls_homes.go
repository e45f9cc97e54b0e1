package cli

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
	"github.com/glassroom-sandbox/glassroom/internal/store"
)

// listHomes shows what is kept between runs. For scripts, it has only the names that `rm --home` takes.
func listHomes(cmd *cobra.Command, st *store.Store, quiet bool) error {
	names, err := st.Homes()
	if err != nil {
		return err
	}
	if quiet || wantsJSON(cmd) {
		text := ""
		for _, name := range names {
			text += plain.Line(name) + "\n"
		}
		return printResult(cmd, append([]string{}, names...), text)
	}
	rows := []string{"KIND\tNAME\tSIZE\tPROJECT"}
	row := func(kind, name, size, project string) {
		rows = append(rows, strings.Join([]string{kind, plain.Line(name), size, plain.Line(cmp.Or(project, "-"))}, "\t"))
	}
	for _, name := range names {
		home := st.DescribeHome(name)
		size := roundSize(home.Size)
		if home.Partial {
			size = "over " + size
		}
		row("home", name, size, home.Project)
	}
	caches, err := st.Caches()
	warnOf(cmd, err)
	for _, cache := range caches {
		row("cache", "-", roundSize(cache.Size), cache.Project)
	}
	if len(rows) == 1 {
		cmd.PrintErrln("No homes or caches are kept. `glassroom run` makes them with --home NAME and --cache.")
		return nil
	}
	_, err = fmt.Fprint(cmd.OutOrStdout(), table(rows))
	return err
}

func roundSize(bytes int64) string {
	switch {
	case bytes >= 1<<30:
		return fmt.Sprintf("%.1f GiB", float64(bytes)/(1<<30))
	case bytes >= 1<<20:
		return fmt.Sprintf("%d MiB", bytes>>20)
	}
	return fmt.Sprintf("%d KiB", bytes>>10)
}
