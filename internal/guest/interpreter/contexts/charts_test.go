//go:build integration

package contexts_test

import (
	"strings"
	"testing"

	. "github.com/glassroom-sandbox/glassroom/internal/guest/interpreter/contexts"
)

func checkCharts(t *testing.T, s session) {
	const box = `{"label": "a", "min": 1.0, "first_quartile": 2.0, "median": 3.0, "third_quartile": 4.0, "max": 4.0, "outliers": [20.0]}`
	s.steps(step{code: "import datetime, matplotlib; matplotlib.use('Agg'); values = [1, 2, 3, 4, 20]"})
	for code, wanted := range map[string][]string{
		"plt.plot([1, 2], [3, float('nan')], label='l'); plt.axhline(3); plt.xlabel('Time (s)'); plt.title('T'); plt.yscale('log')": {
			`{"type": "line", "title": "T", "x_label": "Time (s)", "x_unit": "s", "y_label": null, "y_unit": null, "x_scale": "linear"`,
			`"y_scale": "log"`, `"elements": [{"label": "l", "points": [[1.0, 3.0], [2.0, null]]}]`,
		},
		"plt.plot([datetime.date(2023, 9, 1)], ['A'])": {
			`"x_scale": "datetime"`, `"y_scale": "categorical"`, `"y_tick_labels": ["A"]`, `[["2023-09-01T00:00:00+00:00", "A"]]`,
		},
		"pd.Series([1, 2, 3], pd.date_range('2023-09-01', periods=3)).plot()": {`"datetime"`, `["2023-09-02T00:00:00", 2.0]`},
		"plt.scatter([1], [2], c=[1]); plt.colorbar()":                        {`{"type": "scatter"`, `[{"label": "Group 0", "points": [[1.0, 2.0]]}]`},
		"plt.barh(['a'], [5], label='g'); plt.xlabel('n')":                    {`"y_label": "n"`, `[{"label": "a", "group": "g", "value": 5.0}]`},
		"pd.DataFrame({'g': [1], 'h': [2]}, ['a']).plot.bar()": {
			`{"type": "bar"`, `[{"label": "a", "group": "g", "value": 1.0}, {"label": "a", "group": "h", "value": 2.0}]`,
		},
		"plt.pie([90, 10], labels=['a', 'b'], startangle=90)":                                        {`{"type": "pie"`, `"a", "angle": 324.0, "radius": 1}`, `"b", "angle": 36.0`},
		"plt.boxplot([values]); plt.xticks([1], ['a'])":                                              {`{"type": "box_and_whisker"`, box},
		"plt.boxplot([values], patch_artist=True, orientation='horizontal'); plt.yticks([1], ['a'])": {box},
		"f, (a, b) = plt.subplots(2); f.suptitle('S'); a.bar([1], [1]); b.add_artist(plt.Circle((0, 0)))": {
			`{"type": "superchart", "title": "S", "elements": [{"type": "bar"`, `{"type": "unknown", "title": null, "elements": []}]}`,
		},
		"plt.plot(range(50_001))": nil,
	} {
		got := s.execute(Request{Code: code + "\nplt.show()"})
		if len(got.Results) != 1 || len(got.Results[0].PNG) == 0 {
			t.Errorf("%s: got %+v, %+v", code, got, got.Failure)
			continue
		}
		chart := string(got.Results[0].Chart)
		for _, want := range wanted {
			if !strings.Contains(chart, want) {
				t.Errorf("%s: no %s in %s", code, want, chart)
			}
		}
		if wanted == nil && chart != "" {
			t.Errorf("%s: got a chart of %d bytes", code, len(chart))
		}
	}
}
