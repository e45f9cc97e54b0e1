package keys

import (
	"cmp"
	"fmt"
	"io"
	"text/tabwriter"
	"time"

	"github.com/spf13/pflag"

	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
)

// Register adds the flags that set a quota to a command's.
func (q *Quota) Register(flags *pflag.FlagSet) {
	flags.IntVar(&q.Sandboxes, "sandboxes", q.Sandboxes, "let it run `N` sandboxes at once")
	flags.IntVar(&q.Stored, "stored", q.Stored, "let it keep `N` paused sandboxes and snapshots")
	flags.IntVar(&q.Rate, "rate", q.Rate, "let it make `N` control requests a second")
}

// WriteTable lists keys for a terminal.
func WriteTable(w io.Writer, list []Key) error {
	out := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(out, "ID\tNAME\tCREATED\tSANDBOXES\tSTORED\tRATE")
	for _, key := range list {
		fmt.Fprintf(out, "%s\t%s\t%s\t%d\t%d\t%d/s\n", plain.Line(key.ID), plain.Line(cmp.Or(key.Name, "-")),
			key.Created.Local().Format(time.DateOnly), key.Quota.Sandboxes, key.Quota.Stored, key.Quota.Rate)
	}
	return out.Flush()
}
