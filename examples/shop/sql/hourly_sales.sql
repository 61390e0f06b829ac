delete from hourly_sales where hour = {@window_start};

insert into hourly_sales
select {@window_start}, count(*), coalesce(sum(total), 0)
from orders
where placed_at >= {@window_start} and placed_at < {@window_end};
