% Prune a matrix in a running box, from Octave: octave client.m [PORT]
% It needs the zeromq package. In MATLAB, use any ZeroMQ binding with the same JSON messages.
pkg load zeromq
port = 5560;
if ~isempty(argv())
  port = str2double(argv(){1});
end
format_address = @(offset) sprintf('tcp://127.0.0.1:%d', port + offset);
features_in = zmq_socket(ZMQ_PUSH);      zmq_connect(features_in, format_address(0));
features_out = zmq_socket(ZMQ_PULL);     zmq_connect(features_out, format_address(2));
stimulations_out = zmq_socket(ZMQ_PULL); zmq_connect(stimulations_out, format_address(3));
receive_json = @(socket) jsondecode(char(zmq_recv(socket, 2^20)));

% A session name separates these vectors from any that an interrupted run has left in the box.
session = datestr(now, 'yyyy-mm-dd HH:MM:SS.FFF');
X = randn(500, 6);  % simulated: one row per vector
for row = 1:rows(X)
  % jsonencode keeps 15 decimals, which would turn a power in V^2 into 0.
  values = strjoin(cellstr(num2str(X(row, :)', '%.17g')), ',');
  zmq_send(features_in, sprintf('{"type":"features","values":[%s],"label":%d,"session":"%s"}', ...
                                values, mod(row, 2), session));
end
% On the feature socket, the trigger stays behind the vectors.
zmq_send(features_in, sprintf('{"type":"trigger","session":"%s"}', session));

completion = receive_json(stimulations_out);
while ~isfield(completion, 'batch')
  warning('%s', completion.message);
  completion = receive_json(stimulations_out);
end
if ~isfield(completion, 'session') || ~strcmp(completion.session, session)
  error('batch %d is from an earlier run; see `outlierbox batches`', completion.batch);
end
keep = false(rows(X), 1);
for n = 1:completion.count
  keep(receive_json(features_out).index + 1) = true;
end
kept = X(keep, :);
printf('batch %d: kept %d of %d\n', completion.batch, rows(kept), completion.received);
cellfun(@zmq_close, {features_in, features_out, stimulations_out});
