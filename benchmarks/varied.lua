-- For wrk: requests of 4 floats, of which no two share their values, id or X-Request-Id.
local BODY = '{"id": "%d", "inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 4], '
  .. '"data": [%.16g, %.16g, %.16g, %.16g]}]}'
local REQUEST = "POST %s HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n"
  .. "X-Request-Id: call-%d\r\nContent-Length: %d\r\n\r\n%s"
local count

local function value()
  return math.random() * 4 - 2
end

function init(arguments)
  count = tonumber(arguments[1])
  math.randomseed(count)
end

function request()
  count = count + 1
  local body = BODY:format(count, value(), value(), value(), value())
  return REQUEST:format(wrk.path, count, #body, body)
end

function done(summary, latency)
  local errors = summary.errors
  local failed = errors.connect + errors.read + errors.write + errors.status + errors.timeout
  print(summary.requests, failed, summary.duration, latency:percentile(50), latency:percentile(99))
end
