-- For wrk: posts the files of a list in turn, and prints what came back as JSON. See serve.py.
--   wrk -t1 -s serve.lua URL -- LIST PAUSE_MS

local requests, sent, pause, threads = {}, 0, 0, {}
statuses = {}

function setup(thread)
  table.insert(threads, thread)
end

function init(arguments)
  for path in io.lines(arguments[1]) do
    local file = assert(io.open(path, "rb"))
    table.insert(requests, wrk.format("POST", nil, nil, file:read("*a")))
    file:close()
  end
  pause = tonumber(arguments[2])
  if pause == 0 then delay = nil end
end

function delay()
  return math.random(0, 2 * pause)
end

function request()
  sent = sent + 1
  return requests[sent % #requests + 1]
end

function response(status)
  statuses[status] = (statuses[status] or 0) + 1
end

function done(summary, latency)
  local counts, errors = {}, summary.errors
  for status, count in pairs(threads[1]:get("statuses")) do
    table.insert(counts, string.format('"%d": %d', status, count))
  end
  print(string.format('{"seconds": %f, "statuses": {%s}, "lost": %d, "longest_ms": %f}', summary.duration / 1e6,
    table.concat(counts, ", "), errors.connect + errors.read + errors.write + errors.timeout, latency.max / 1e3))
end
