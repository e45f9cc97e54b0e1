package main

import (
	"fmt"
	"html"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/bench/kit"
)

// The plot's measures, in pixels. A bar of one allowance is unit long, and none is longer than longest units.
const (
	labels, unit, row, top = 460, 100, 20, 50
	longest                = 4
	width                  = labels + longest*unit + 50
)

// plot draws, for each figure with a target beside another program, the share of its allowance that it takes.
func plot(figures []kit.Figure) string {
	figures = slices.DeleteFunc(slices.Clone(figures), func(f kit.Figure) bool {
		return f.Target.Bound == 0 || f.Bench == "scale" || f.Bench == "review"
	})
	height := top + row*len(figures) + 10
	var svg strings.Builder
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="12">
<rect width="100%%" height="100%%" fill="white"/>
<text x="10" y="20" font-size="14">Cost as a share of what the target allows. Shorter is better.</text>
`, width, height)
	for i, f := range figures {
		y, length, colour := top+row*i, int(min(f.Used(), longest)*unit), "#3b7ea1"
		if f.Missed() {
			colour = "#d9822b"
		}
		label := html.EscapeString(strings.ReplaceAll(f.Work+", beside "+f.Peer, "`", ""))
		fmt.Fprintf(&svg, `<text x="%d" y="%d" text-anchor="end">%s</text>`, labels-8, y+11, label)
		fmt.Fprintf(&svg, `<rect x="%d" y="%d" width="%d" height="14" fill="%s"/>`, labels, y, length, colour)
		fmt.Fprintf(&svg, `<text x="%d" y="%d">%.2f</text>`+"\n", labels+max(length, unit)+5, y+11, f.Used())
	}
	fmt.Fprintf(&svg, `<path d="M%[1]d %[2]dV%[3]d" stroke="black"/><text x="%[1]d" y="%[4]d" text-anchor="middle">target</text>
</svg>
`, labels+unit, top-6, height-10, top-10)
	return svg.String()
}
