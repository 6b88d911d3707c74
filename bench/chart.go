package main

import (
	"bytes"
	"errors"
	"fmt"
	"html"
	"os"
	"slices"
)

// The chart's measures, in pixels.
const (
	chartMargin  = 20
	chartHeader  = 80
	panelColumns = 2
	panelWidth   = 440
	panelHeader  = 28
	panelGap     = 20
	labelWidth   = 152
	barsWidth    = 220
	rowHeight    = 20
	barHeight    = 13
)

// chartStyle gives the chart a background of its own, so that it can be read on any page.
const chartStyle = `
text { font: 12px system-ui, -apple-system, "Segoe UI", Helvetica, Arial, sans-serif; fill: #1f2328 }
.title { font-size: 17px; font-weight: 600 } .heading { font-size: 13px; font-weight: 600 }
.note { font-size: 12px; font-weight: 400; fill: #59636e } .page { fill: #ffffff } line { stroke: #1f2328 }
.millpond { fill: #2f81f7 } .release { fill: #8957e5 } .kafka { fill: #d9822b } .jetstream { fill: #8c959f } .unsynced { fill-opacity: 0.4 }
@media (prefers-color-scheme: dark) { text { fill: #e6edf3 } .note { fill: #9198a1 } .page { fill: #0d1117 } line { stroke: #e6edf3 } }
`

// chartRows orders and colours the systems.
var chartRows = []struct{ system, class string }{
	{millpond, "millpond"}, {millpondKafka, "millpond"}, {millpondTLS, "millpond"},
	{release, "release"}, {releaseKafka, "release"},
	{kafkaSync, "kafka"}, {jetSync, "jetstream"},
	{kafkaDefault, "kafka unsynced"}, {jetDefault, "jetstream unsynced"},
}

// A panel compares the systems by one figure.
type panel struct{ title, unit, workload, figure string }

const (
	higher = ", higher is better"
	lower  = ", lower is better"
)

var panels = []panel{
	{"Produce, 1 KiB", "MB/s to disk" + higher, "produce", throughput},
	{"Brokers' CPU to produce 1 KiB", "s/GB" + lower, "produce", brokersCPU},
	{"Catch-up read, cached", "MB/s" + higher, "produce", readRate},
	{"Catch-up read, cold", "MB/s" + higher, "produce", coldReadRate},
	{"One record at a time", "p50 ms" + lower, "latency", medianLatency},
	{"Peak memory per broker", "MB" + lower, worstWorkload, peakMemory},
	{"10,000 records/s, 6 partitions", "p99 ms to a consumer" + lower, "end-to-end", tailLatency},
	{"10,000 records/s, 500 partitions", "p99 ms to a consumer" + lower, "end-to-end-500p", tailLatency},
	{"Produce, 100 B", "MB/s to disk" + higher, "produce-100b", throughput},
	{"Writes resume after SIGKILL", "ms" + lower, "failover", resumeTime},
}

type bar struct {
	*series
	title, class string
}

func saveChart(r *report, path string) error {
	svg, err := drawChart(r)
	if err != nil {
		return err
	}
	return os.WriteFile(path, svg, 0o644)
}

func drawChart(r *report) ([]byte, error) {
	drawn := slices.DeleteFunc(slices.Clone(panels), func(p panel) bool { return len(p.bars(r)) == 0 })
	if len(drawn) == 0 {
		return nil, errors.New("there is nothing to chart without a workload of the " + compareSuite + " suite")
	}
	width, height := 2*chartMargin+panelColumns*panelWidth, chartHeader
	var tops []int // Of each line of panels.
	for line := range slices.Chunk(drawn, panelColumns) {
		rows := 0
		for _, p := range line {
			rows = max(rows, len(p.bars(r)))
		}
		tops = append(tops, height)
		height += panelHeader + rows*rowHeight + panelGap
	}

	svg := new(bytes.Buffer)
	fmt.Fprintf(svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" role="img">`+"\n", width, height)
	const title = "Three replicas on one disk, every write acknowledged"
	fmt.Fprintf(svg, "<title>%s</title>\n<style>%s</style>\n", title, chartStyle)
	fmt.Fprintf(svg, `<rect class="page" width="%d" height="%d" rx="6"/>`+"\n", width, height)
	drawText(svg, "title", chartMargin, 30, title)
	drawText(svg, "note", chartMargin, 50, fmt.Sprintf("%s; %s.", r.Machine, r.method()))
	drawText(svg, "note", chartMargin, 66, "Thin lines run from the least to the greatest. Pale bars acknowledge a write before it is on disk. Kafka is credited with its compiling.")
	for i, p := range drawn {
		fmt.Fprintf(svg, `<g transform="translate(%d %d)">`+"\n", chartMargin+i%panelColumns*panelWidth, tops[i/panelColumns])
		p.draw(svg, r)
		fmt.Fprintln(svg, "</g>")
	}
	fmt.Fprintln(svg, "</svg>")
	return svg.Bytes(), nil
}

func (p panel) bars(r *report) (bars []bar) {
	for _, row := range chartRows {
		if s, _ := r.credited(source{p.workload, row.system, p.figure}); s != nil {
			i := slices.IndexFunc(systems, func(s system) bool { return s.name == row.system })
			bars = append(bars, bar{s, systems[i].title, row.class})
		}
	}
	return bars
}

func (p panel) draw(svg *bytes.Buffer, r *report) {
	fmt.Fprintf(svg, `<text class="heading" y="18">%s <tspan class="note" dx="4">%s</tspan></text>`+"\n", p.title, p.unit)
	bars := p.bars(r)
	var limit float64
	if disk, _ := r.credited(diskLimit.source); disk != nil && p.figure == throughput {
		limit = disk.Median
	}
	full := limit
	for _, b := range bars {
		full = max(full, b.Max)
	}
	x := func(value float64) float64 {
		if full <= 0 {
			return labelWidth
		}
		return labelWidth + barsWidth*value/full
	}
	for i, b := range bars {
		top := panelHeader + i*rowHeight
		drawText(svg, "", 0, top+barHeight-2, b.title)
		fmt.Fprintf(svg, `<rect class="%s" x="%d" y="%d" width="%.1f" height="%d"/>`+"\n", b.class, labelWidth, top, max(x(b.Median)-labelWidth, 1), barHeight)
		fmt.Fprintf(svg, `<line x1="%.1f" x2="%.1f" y1="%.1f" y2="%.1[3]f"/>`+"\n", x(b.Min), x(b.Max), float64(top)+barHeight/2.0)
		drawText(svg, "", labelWidth+barsWidth+8, top+barHeight-2, number(b.Median))
	}
	if limit > 0 {
		bottom := panelHeader + len(bars)*rowHeight
		fmt.Fprintf(svg, `<line x1="%.1f" x2="%.1[1]f" y1="%d" y2="%d" stroke-dasharray="3 3"/>`+"\n", x(limit), panelHeader-3, bottom-3)
		fmt.Fprintf(svg, `<text class="note" x="%.1f" y="%d" text-anchor="middle">disk limit %s</text>`+"\n", x(limit), bottom+9, number(limit))
	}
}

func drawText(svg *bytes.Buffer, class string, x, y int, text string) {
	fmt.Fprintf(svg, `<text class="%s" x="%d" y="%d">%s</text>`+"\n", class, x, y, html.EscapeString(text))
}
