// Command generate writes the Grafana dashboards into the folder above it.
package main

import (
	"encoding/json"
	"log"
	"os"
	"path/filepath"

	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
)

// boards use the classic JSON model, which every Grafana version and its sidecar load.
var boards = map[string]func() *dashboard.DashboardBuilder{
	"fleet.json":   fleet,
	"cluster.json": cluster,
	"daemon.json":  daemon,
}

func main() {
	for file, board := range boards {
		text, err := encode(board())
		if err == nil {
			err = os.WriteFile(filepath.Join("..", file), text, 0o644)
		}
		if err != nil {
			log.Fatalf("%s: %v", file, err)
		}
	}
}

func encode(builder *dashboard.DashboardBuilder) ([]byte, error) {
	board, err := builder.Build()
	if err != nil {
		return nil, err
	}
	for index, entry := range board.Panels {
		id := uint32(index + 1)
		entry.Panel.Id = &id
	}
	text, err := json.MarshalIndent(board, "", "  ")
	return append(text, '\n'), err
}
