package sinks

import "encoding/json"

// The part of OTLP's ExportLogsServiceRequest that is used, in its JSON form.
type (
	otlpRequest struct {
		ResourceLogs []otlpResourceLogs `json:"resourceLogs"`
	}
	otlpResourceLogs struct {
		Resource struct {
			Attributes []otlpAttribute `json:"attributes"`
		} `json:"resource"`
		ScopeLogs []otlpScopeLogs `json:"scopeLogs"`
	}
	otlpScopeLogs struct {
		Scope struct {
			Name string `json:"name"`
		} `json:"scope"`
		LogRecords []otlpRecord `json:"logRecords"`
	}
	otlpRecord struct {
		Time           int64           `json:"timeUnixNano,string"`
		SeverityNumber int             `json:"severityNumber"`
		SeverityText   string          `json:"severityText"`
		Body           otlpValue       `json:"body"`
		Attributes     []otlpAttribute `json:"attributes"`
	}
	otlpAttribute struct {
		Key   string    `json:"key"`
		Value otlpValue `json:"value"`
	}
	otlpValue struct {
		String string `json:"stringValue,omitempty"`
		Int    uint64 `json:"intValue,omitempty,string"`
	}
)

// attributes pairs up keys and values, leaving out empty values.
func attributes(pairs ...string) (list []otlpAttribute) {
	for i := 0; i < len(pairs); i += 2 {
		if pairs[i+1] != "" {
			list = append(list, otlpAttribute{pairs[i], otlpValue{String: pairs[i+1]}})
		}
	}
	return list
}

func encodeOTLP(hostname string, batch []entry) ([]byte, error) {
	var scope otlpScopeLogs
	scope.Scope.Name = "glassroom"
	for _, e := range batch {
		level := e.severity()
		scope.LogRecords = append(scope.LogRecords, otlpRecord{
			Time: max(0, e.Time.UnixNano()), SeverityNumber: level.otlp, SeverityText: level.name,
			Body: otlpValue{String: string(e.line)},
			Attributes: append(attributes(
				"glassroom.run", e.Run, "glassroom.kind", string(e.Kind), "glassroom.verdict", string(e.Verdict),
				"glassroom.target", e.Target, "glassroom.rule", e.Rule,
			), otlpAttribute{"glassroom.seq", otlpValue{Int: e.Seq}}),
		})
	}
	logs := otlpResourceLogs{ScopeLogs: []otlpScopeLogs{scope}}
	logs.Resource.Attributes = attributes("service.name", "glassroom", "host.name", hostname)
	return json.Marshal(otlpRequest{[]otlpResourceLogs{logs}})
}
